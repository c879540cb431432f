#include "cuda/import/refusals.h"

namespace zipc::cuda {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration shortest_pause = 10ms;
constexpr Clock::duration longest_pause = 10s;
constexpr Clock::duration pause_for_a_foreign_mapping = 1s;
constexpr std::size_t max_remembered = 4096;

}  // namespace

Refusals::Subject Refusals::subject_of(const RemoteWindow& window, CUdevice device,
                                       WindowId allocation)
{
    return {window.key().owner, window.key().memory_class, device, allocation};
}

Outcome Refusals::check(const RemoteWindow& window, CUdevice device)
{
    const std::lock_guard lock(mutex_);
    for (const WindowId allocation : {WindowId::none, window.backing().window}) {
        const auto found = refusals_.find(subject_of(window, device, allocation));
        if (found != refusals_.end() && Clock::now() < found->second.until) {
            return found->second.error;
        }
    }
    return Done{};
}

// What the hardware cannot do is never tried again. Anything else may pass, so it is tried again at
// once, and then after pauses that grow.
void Refusals::note_failure(const RemoteWindow& window, CUdevice device, const Error& error)
{
    // A stale key says nothing about other memory, and the end of a close is noticed by itself.
    if (error.status == UCS_ERR_INVALID_PARAM || error.status == UCS_ERR_BUSY) {
        return;
    }
    const bool is_foreign_mapping = error.status == UCS_ERR_ALREADY_EXISTS;
    const std::lock_guard lock(mutex_);
    if (refusals_.size() >= max_remembered) {
        refusals_.clear();
    }
    Refusal& refusal = refusals_[subject_of(
        window, device, is_foreign_mapping ? window.backing().window : WindowId::none)];
    const Clock::duration pause = std::max(
        refusal.next_pause, is_foreign_mapping ? pause_for_a_foreign_mapping : Clock::duration{});
    refusal = {
        error,
        error.status == UCS_ERR_UNSUPPORTED ? Clock::time_point::max() : Clock::now() + pause,
        std::clamp(4 * pause, shortest_pause, longest_pause)};
}

void Refusals::note_success(const RemoteWindow& window, CUdevice device)
{
    const std::lock_guard lock(mutex_);
    refusals_.erase(subject_of(window, device, WindowId::none));
    refusals_.erase(subject_of(window, device, window.backing().window));
}

}  // namespace zipc::cuda
