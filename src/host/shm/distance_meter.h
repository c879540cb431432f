#pragma once

#include "host/common/config.h"
#include "host/common/tuning.h"
#include "host/shm/connection_layout.h"

namespace zipc::host {

// Tells an initiator how far its target's core is, by timing a load of a cache line that the target
// has written. The kernel's topology would not do: a hypervisor hides it, and moves cores about.
class DistanceMeter {
public:
    // With `fixed`, it measures nothing.
    DistanceMeter(const ConnectionControl& control, std::optional<CoreDistance> fixed) noexcept
        : echo_(control.echo),
          distance_(fixed.value_or(CoreDistance::medium)),
          bytes_until_look_(fixed ? INT64_MAX : tuning::bytes_between_distance_looks)
    {
    }

    [[nodiscard]] CoreDistance last() const noexcept { return distance_; }

    // Whether a copy of this length should use stream(), the loop for a far peer. The distance is
    // measured again whenever such lengths have added up to enough.
    [[nodiscard]] bool should_stream(std::size_t length) noexcept
    {
        if (length < tuning::min_streamed_copy) {
            return false;
        }
        bytes_until_look_ -=
            static_cast<std::int64_t>(std::min(length, tuning::bytes_between_distance_looks));
        if (unlikely(bytes_until_look_ <= 0)) {
            look();
        }
        return distance_ == CoreDistance::far && stream != nullptr;
    }
    const CopyFunction stream = copy_function_for_far_reader();

    // UCP packs a message with memcpy. If stream() is another loop, the message must be packed into
    // a private buffer first, and copied to the ring from there.
    const bool needs_staging = stream != copy_function(CopyLoop::portable);

    // An interrupt can spoil any one time, so the median of three decides.
    void note_load_time(Clock::duration time) noexcept;

private:
    [[gnu::noinline]] void look() noexcept;

    const std::atomic<std::uint32_t>& echo_;
    std::uint32_t last_echo_ = 0;
    CoreDistance distance_;
    std::array<CoreDistance, 2> earlier_{CoreDistance::medium, CoreDistance::medium};
    std::int64_t bytes_until_look_;
};

}  // namespace zipc::host
