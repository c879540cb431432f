#pragma once

#include "base/clock.h"
#include "random.h"

namespace zipc::soak {

// All workers are busy at the same times, so that they truly contend, and rest in between.
class Schedule {
public:
    explicit Schedule(unsigned duty_percent) : busy_(period * duty_percent / 100) {}

    // Zero while they are busy.
    [[nodiscard]] Clock::duration rest_left() const
    {
        const Clock::duration phase = phase_of(Clock::now());
        return phase < busy_ ? Clock::duration{} : period - phase;
    }

    [[nodiscard]] Clock::time_point busy_moment_after(Clock::time_point time, Random& random) const
    {
        return time - phase_of(time) + period + random.up_to(busy_);
    }

private:
    static constexpr std::chrono::microseconds period{100'000};

    static Clock::duration phase_of(Clock::time_point time)
    {
        return time.time_since_epoch() % period;
    }

    std::chrono::microseconds busy_;
};

}  // namespace zipc::soak
