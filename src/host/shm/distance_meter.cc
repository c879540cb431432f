#include "host/shm/distance_meter.h"

#include "base/log.h"

#include <algorithm>

namespace zipc::host {

// If the target has not written the line since the last look, it is in our own cache.
void DistanceMeter::look() noexcept
{
    bytes_until_look_ = tuning::bytes_between_distance_looks;
    __sync_synchronize();             // Earlier stores must not be in the way.
    static_cast<void>(Clock::now());  // The clock's own data may have left the cache.
    const auto first = Clock::now();
    const auto second = Clock::now();
    const std::uint32_t echo = echo_.load(std::memory_order_acquire);
    const auto third = Clock::now();
    if (std::exchange(last_echo_, echo) != echo) {
        note_load_time((third - second) - (second - first));
    }
}

void DistanceMeter::note_load_time(Clock::duration time) noexcept
{
    const CoreDistance found = time <= tuning::max_near_load  ? CoreDistance::near
                               : time >= tuning::min_far_load ? CoreDistance::far
                                                              : CoreDistance::medium;
    const auto [low, high] = std::minmax(earlier_[0], earlier_[1]);
    const CoreDistance median = std::clamp(found, low, high);
    earlier_ = {earlier_[1], found};
    if (std::exchange(distance_, median) != median) {
        ZIPC_DEBUG("a peer's core is now %s", core_distance_names.at(raw(median)));
    }
}

}  // namespace zipc::host
