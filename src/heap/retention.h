#pragma once

#include "base/bytes.h"

#include <algorithm>
#include <chrono>
#include <ctime>

namespace zipc::heap {

// How much freed memory stays for reuse. Each purge unmaps pages from every peer, so that is at
// least as much as glibc keeps at most, and an eighth of what is in use. A program that needs
// purged memory again at once, as a loop over large temporaries does, earns more for as long as it
// goes on.
class Retention {
public:
    void set_most_earned(std::size_t bytes) noexcept { most_earned_ = std::min(bytes, 512 * MiB); }

    [[nodiscard]] std::size_t limit(std::size_t in_use) noexcept
    {
        if (earned_ != 0 && now() - last_needed_ > forgotten_after) {
            earned_ = 0;
        }
        return least + in_use / 8 + earned_;
    }

    void forget() noexcept { earned_ = purged_ = 0; }

    // Only for memory that the program had written.
    void note_purge(std::size_t bytes) noexcept
    {
        purged_ = (now() - last_purge_ > at_once ? 0 : purged_) + bytes;
        last_purge_ = now();
    }

    // With what the block took from the system, and all that was kept before it.
    void note_allocation(std::size_t fresh, std::size_t kept) noexcept
    {
        if (fresh != 0 && purged_ != 0) {
            const std::size_t missed = now() - last_purge_ > at_once ? 0 : std::min(fresh, purged_);
            purged_ = missed != 0 ? purged_ - missed : 0;
            earned_ = std::min(most_earned_, earned_ + missed);
            last_needed_ = missed != 0 ? now() : last_needed_;
        } else if (kept > least && fresh == 0) {
            last_needed_ = now();
        }
    }

private:
    static constexpr std::size_t least = 64 * MiB;
    static constexpr std::chrono::seconds at_once{1};
    static constexpr std::chrono::seconds forgotten_after{5};

    // Not steady_clock, which is in the C++ runtime.
    static std::chrono::nanoseconds now() noexcept
    {
        timespec time{};
        ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
        return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    }

    std::size_t most_earned_ = 0;
    std::size_t earned_ = 0;
    std::size_t purged_ = 0;
    std::chrono::nanoseconds last_purge_{};
    std::chrono::nanoseconds last_needed_{};
};

}  // namespace zipc::heap
