#pragma once

#include "base/clock.h"
#include "base/ids.h"

namespace zipc::host {

// Tells one worker's lone copies, which go at once, from a run of them, which is worth batching.
class Pace {
public:
    // Whether the copy follows closely on another, with no progress or flush between them. One that
    // overwrites the last could not share its batch.
    [[nodiscard]] bool is_in_a_run(Range written) const noexcept
    {
        constexpr std::chrono::microseconds longest_gap{5};
        return running_ && !written.overlaps(last_written_) &&
               Clock::now() - last_end_ < longest_gap;
    }

    void note_copy(Range written) noexcept
    {
        running_ = true;
        last_written_ = written;
        last_end_ = Clock::now();
    }

    void note_pause() noexcept { running_ = false; }

private:
    bool running_ = false;
    Range last_written_;
    Clock::time_point last_end_;
};

}  // namespace zipc::host
