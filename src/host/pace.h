#pragma once

#include "base/bytes.h"
#include "base/clock.h"
#include "base/ids.h"

#include <utility>

namespace zipc::host {

// Tells one worker's lone copies, which go at once, from a run of them, which is worth batching.
class Pace {
public:
    // On the mapped path, smaller pieces gain nothing by it.
    static constexpr bool may_batch_mapped(std::size_t length) noexcept
    {
        return length >= 16 * KiB;
    }

    // A copy that overwrites the last one could not share its batch.
    [[nodiscard]] bool repeats(Range written) const noexcept
    {
        return written.overlaps(last_written_);
    }

    // Whether a copy has just ended, with no progress or flush since.
    [[nodiscard]] bool is_in_a_run() const noexcept
    {
        constexpr std::chrono::microseconds longest_gap{5};
        return running_ && Clock::now() - last_end_ < longest_gap;
    }

    void note_copy(Range written) noexcept { last_written_ = written; }

    void note_end() noexcept
    {
        running_ = true;
        last_end_ = Clock::now();
    }

    // True once after each pause.
    bool take_first_turn() noexcept { return !std::exchange(running_, true); }

    void note_pause() noexcept { running_ = false; }

private:
    bool running_ = false;
    Range last_written_;
    Clock::time_point last_end_;
};

}  // namespace zipc::host
