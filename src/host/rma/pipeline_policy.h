#pragma once

#include "base/clock.h"
#include "host/common/tuning.h"

#include <algorithm>

namespace zipc::host {

// A long transfer to private memory may be *pipelined*: it goes through the request ring, where
// both cores copy at once. That loses badly if the target has turned to computing, which nothing
// can foretell. So each stall pauses pipelining, for twice as long as the one before.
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
            paused_until_ = now + pause_;
            pause_ = std::min<Clock::duration>(2 * pause_, tuning::max_pipeline_pause);
        }
    }

    void finish() noexcept
    {
        is_flowing_ = false;
        pause_ = std::max<Clock::duration>(pause_ - pause_ / 4, tuning::min_pipeline_pause);
    }

private:
    bool is_flowing_ = false;
    std::uint64_t responses_ = 0;
    Clock::time_point last_response_;
    Clock::time_point paused_until_;
    Clock::duration pause_ = tuning::min_pipeline_pause;
};

}  // namespace zipc::host
