#include "round.h"

#include <cstring>

namespace zipc::soak {
namespace {

void wipe(Bytes bytes)
{
    std::fill(bytes.begin(), bytes.end(), std::byte{});
}

bool is_wiped(Bytes bytes)
{
    return bytes.data[0] == std::byte{} &&
           std::memcmp(bytes.data, bytes.data + 1, bytes.size - 1) == 0;
}

}  // namespace

Round::Round(Api api, const Plan::Setting& setting, Random& random)
    : api_(api), peer_(setting.peer), workspace_(setting.workspace.bytes()), plan_(setting, random)
{
}

Round::~Round()
{
    for (std::size_t index = 0; index < plan_.steps.size(); ++index) {
        const Step& step = plan_.steps[index];
        if (index >= posted_) {
            wipe(step.local);
        } else if (step.endings == 0) {
            fault(describe(index) + " outlived its endpoint");
        } else if (step.completion.count < 0) {
            fault(describe(index) + " was completed twice");
        } else if (step.local.size != 0 && !is_wiped(step.local)) {
            fault(describe(index) + " had its buffer written after it ended");
        }
    }
    if (!is_wiped(workspace_.slice(0, plan_.workspace_used))) {
        fault(std::string(name_of(api_)) + ": bytes between the buffers were written");
    }
}

bool Round::advance(Endpoint& channel)
{
    const std::size_t posted_before = posted_;
    while (!is_abandoned_ && posted_ < plan_.steps.size() &&
           (!plan_.steps[posted_].waits || ended_ == posted_)) {
        const std::size_t index = posted_++;
        plan_.steps[index].end = [this, index](ucs_status_t status) { end(index, status); };
        channel.post(plan_.steps[index]);
    }
    if (ended_ != posted_ && Clock::now() - start_ > patience) {
        const auto oldest = std::find_if(plan_.steps.begin(), plan_.steps.end(),
                                         [](const Step& step) { return step.endings == 0; });
        fault(describe(oldest - plan_.steps.begin()) + " never ended");
    }
    return posted_ != posted_before;
}

void Round::end(std::size_t index, ucs_status_t status)
{
    Step& step = plan_.steps[index];
    if (++step.endings != 1) {
        fault(describe(index) + " ended twice");
    }
    ++ended_;
    Totals& totals = shared().totals(api_);
    if (status == UCS_OK) {
        const std::string wrong = difference(
            step.local.slice(step.expected_at, step.expected.size()), step.expected.data());
        if (!wrong.empty()) {
            fault(describe(index) + " succeeded, but " + wrong);
        }
        ++totals.operations;
        totals.bytes += step.local.size;
    } else if (shared().has_gone(peer_) || is_abandoned_) {
        ++totals.failed_operations;
    } else {
        fault(describe(index) + " failed: " + ucs_status_string(status));
    }
    wipe(step.local);
}

std::string Round::describe(std::size_t index) const
{
    constexpr std::array kinds{"put", "get", "atomic", "message", "fence", "flush"};
    const Step& step = plan_.steps[index];
    return std::string(name_of(api_)) + ": step " + std::to_string(index) + " (" +
           kinds[raw(step.kind)] + ", " + std::to_string(step.local.size) + " bytes at " +
           std::to_string(step.offset) + " of the " + name_of(step.window) + " window of " +
           name_of(peer_) +
           (shared().has_gone(peer_) ? ", which has gone)" : ", which incarnations)");
}

}  // namespace zipc::soak
