#pragma once

#include "base/descriptor.h"
#include "base/result.h"

#include <sys/timerfd.h>

#include <chrono>

namespace zipc {

// A descriptor that a sleeper polls. Any thread can make it readable, at
// once or after a delay. Each setting replaces the one before.
class Alarm {
public:
    static constexpr std::chrono::nanoseconds never{0};

    static Result<Alarm> make()
    {
        Descriptor timer(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
        if (!timer.valid()) {
            return system_failure("create an event descriptor");
        }
        return Alarm(std::move(timer));
    }

    explicit Alarm(Descriptor timer) noexcept : timer_(std::move(timer)) {}

    [[nodiscard]] const Descriptor& file() const noexcept { return timer_; }

    void cancel() const noexcept { fire_after(never); }
    void fire() const noexcept { fire_after(std::chrono::nanoseconds(1)); }

    // The delay is under a second.
    void fire_after(std::chrono::nanoseconds delay) const noexcept
    {
        const itimerspec once{{}, {0, delay.count()}};
        ::timerfd_settime(timer_.get(), 0, &once, nullptr);
    }

private:
    Descriptor timer_;
};

}  // namespace zipc
