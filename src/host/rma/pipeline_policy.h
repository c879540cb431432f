#pragma once

#include "base/clock.h"
#include "host/common/tuning.h"

#include <algorithm>

namespace zipc::host {

// A long transfer to private memory may be *pipelined*: it goes through the request ring, where
// both cores copy at once. That loses badly if the target has turned to computing, which nothing
// can foretell. So each stall pauses pipelining, for up to twice as long as the one before.
//
// A peer that has paused copies through the kernel, and so stalls a pipeline to it. Pauses
// therefore end on a multiple of their length, which brings both peers of an exchange back at the
// same time.
class PipelinePolicy {
public:
    [[nodiscard]] bool is_paused(Clock::time_point now) const noexcept
    {
        return now < paused_until_;
    }

    // Whether requests of a pipelined transfer are in flight, and none has stalled.
    [[nodiscard]] bool is_flowing() const noexcept { return is_flowing_; }

    void start(Clock::time_point now, std::uint64_t responses) noexcept
    {
        is_flowing_ = true;
        last_response_ = now;
        responses_ = responses;
    }

    // With the count of all responses so far.
    void watch(Clock::time_point now, std::uint64_t responses) noexcept
    {
        if (responses != responses_) {
            start(now, responses);
        } else if (now - last_response_ > tuning::pipeline_stall) {
            is_flowing_ = false;
            const Clock::duration pause =
                tuning::min_pipeline_pause * (1U << penalty_ / stall_penalty);
            paused_until_ = now - now.time_since_epoch() % pause + pause;
            penalty_ =
                std::min(penalty_ + stall_penalty, tuning::max_pause_doublings * stall_penalty);
        }
    }

    void finish() noexcept
    {
        is_flowing_ = false;
        penalty_ -= penalty_ != 0 ? 1 : 0;
    }

private:
    static constexpr unsigned stall_penalty = 2;  // Each transfer that flows takes one away.

    bool is_flowing_ = false;
    std::uint64_t responses_ = 0;
    Clock::time_point last_response_;
    Clock::time_point paused_until_;
    unsigned penalty_ = 0;
};

}  // namespace zipc::host
