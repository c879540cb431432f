#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <thread>

// Two cores that share a last-level cache are *near*, and others are *far*. Every figure between
// cores differs by up to four times between the two, so only like is compared with like. Under a
// hypervisor the same two cores can be either, from one second to the next.

namespace zipc::tool {

enum class CoreDistance : unsigned { near, far };
inline constexpr std::array distance_names{"near", "far"};

// Times a cache line's round trip between two threads or processes, in memory that both have.
class DistanceProbe {
public:
    enum class Side : unsigned { first, second };

    // Both sides call it together. Only the first side's answer counts.
    CoreDistance measure(Side side) noexcept
    {
        // About 115 ns is near on an AMD EPYC, and 500 ns far.
        constexpr std::chrono::nanoseconds longest_near_trip{260};
        constexpr unsigned trips = 64;
        std::array<std::chrono::nanoseconds, 5> times{};
        for (auto& time : times) {
            const auto start = std::chrono::steady_clock::now();
            for (unsigned trip = 0; trip < trips; ++trip) {
                pass_turn(side);
            }
            time = (std::chrono::steady_clock::now() - start) / trips;
        }
        std::sort(times.begin(), times.end());
        return times[times.size() / 2] <= longest_near_trip ? CoreDistance::near
                                                            : CoreDistance::far;
    }

private:
    void pass_turn(Side side) noexcept
    {
        constexpr unsigned spins_before_yielding = 4096;
        const auto own = static_cast<unsigned>(side);
        for (unsigned spins = 0; turn_.load(std::memory_order_acquire) != own; ++spins) {
            if (spins > spins_before_yielding) {
                std::this_thread::yield();
            }
        }
        turn_.store(1 - own, std::memory_order_release);
    }

    alignas(128) std::atomic<unsigned> turn_{0};
};

// Nothing, if the distance changed during the measurement between the two looks.
inline std::optional<CoreDistance> if_steady(CoreDistance before, CoreDistance after) noexcept
{
    return before == after ? std::optional(before) : std::nullopt;
}

}  // namespace zipc::tool
