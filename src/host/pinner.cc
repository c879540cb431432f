#include "host/pinner.h"

namespace zipc::host {
namespace {

// Uses are weighed in bytes, with each call as this many.
constexpr std::size_t weight_of_a_call = 16 * KiB;
constexpr std::size_t worth_an_inquiry = 16 * weight_of_a_call;
constexpr unsigned most_inquiries_counted = 3;

constexpr std::chrono::seconds pause_after_failure{1};

}  // namespace

Pinner::Pin::Pin(Pinner& pinner, RemoteKey& key)
{
    const RemoteWindow& window = key.window();
    if (!pinner.expects_mapping(window)) {
        return;
    }
    auto& hint = window.has_backing() && !window.key().is_revocable ? key.fast_path_hint()
                                                                    : key.slow_path_hint();
    if (visit_.emplace(pinner.visitor_, hint, window.backing())) {
        pinner.counters_.add(Counter::cache_hits);
        mapping_ = &**visit_;
        return;
    }
    visit_.reset();
    lease_ = pinner.map(window);
    if (lease_) {
        lease_->remember_in(hint);
        mapping_ = &**lease_;
    }
}

std::optional<Imports::Lease> Pinner::map(const RemoteWindow& window)
{
    // The owner may be stopped. That is not worth a long wait, as another path can serve.
    Owner& owner = *window.owner();
    if (owner.link().is_stalled()) {
        return std::nullopt;
    }
    auto lease = runtime_.map(window, runtime_.node->timeout() / 10);
    if (lease) {
        return std::move(*lease);
    }
    if (lease.error().status != UCS_ERR_TIMED_OUT && owner.still_offers(window.key().window)) {
        has_ever_given_up_ = true;
        history_of(window).next_attempt = Clock::now() + pause_after_failure;
        runtime_.node->explain_fallback(std::string("taking the slower ") +
                                        (owner.memory() != nullptr ? "kernel" : "served") +
                                        " path: " + lease.error().text);
    }
    return std::nullopt;
}

Pinner::History& Pinner::history_of(const RemoteWindow& window) noexcept
{
    const GlobalWindowId id = window.backing();
    History& history = histories_[(raw(id.owner) + raw(id.window)) % histories_.size()];
    if (!(history.window == id)) {
        history = {id, 0, 0, {}};
    }
    return history;
}

void Pinner::count_use(const RemoteWindow& window, std::size_t length) noexcept
{
    // No single use is enough, however large. An owner that was short of something leaves the
    // question open, so it is asked again, ever more seldom.
    History& history = history_of(window);
    history.spent += weight_of_a_call + std::min(length, worth_an_inquiry / 2);
    if (history.spent >= worth_an_inquiry << 4 * history.inquiries) {
        history.spent = 0;
        if (window.owner()->link().post(UserMappingInquiry{window.key().window})) {
            history.inquiries = std::min(history.inquiries + 1, most_inquiries_counted);
        }
    }
}

bool Pinner::has_given_up_on(const RemoteWindow& window) noexcept
{
    if (!has_ever_given_up_) {
        return false;
    }
    const Clock::time_point next_attempt = history_of(window).next_attempt;
    return next_attempt != Clock::time_point() && Clock::now() < next_attempt;
}

}  // namespace zipc::host
