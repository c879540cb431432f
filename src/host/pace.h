#pragma once

#include "base/bytes.h"
#include "base/clock.h"
#include "base/ids.h"
#include "copy/copier.h"

#include <utility>

namespace zipc::host {

// Tells one worker's lone copies, which go at once, from a run of them, which is worth batching.
class Pace {
public:
    explicit Pace(const Copier& copier) noexcept : long_run_(copier.bulk_threshold()) {}

    // A run that outgrows the cache gains by the bulk loop, even on one core. The last run stands
    // for this one until it has ended.
    [[nodiscard]] RunLength run_length() const noexcept
    {
        return std::max(run_bytes_, last_run_bytes_) < long_run_ ? RunLength::within_the_cache
                                                                 : RunLength::past_the_cache;
    }
    void lengthen_run(std::size_t bytes) noexcept { run_bytes_ += bytes; }

    // Bytes that are written over and over stay in the cache.
    void note_rewrite() noexcept { run_bytes_ = last_run_bytes_ = 0; }

    // Smaller pieces are copied in less time than it takes to gather them.
    [[nodiscard]] bool may_batch_mapped(std::size_t length) const noexcept
    {
        return length >= (run_length() == RunLength::past_the_cache ? 2 * KiB : 16 * KiB);
    }

    // A copy that overwrites the last one could not share its batch.
    [[nodiscard]] bool repeats(Range written) const noexcept
    {
        return written.overlaps(last_written_);
    }

    // Whether a copy has just ended, with no progress or flush since.
    [[nodiscard]] bool is_in_a_run() const noexcept
    {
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

    void note_pause() noexcept
    {
        running_ = false;
        if (run_bytes_ != 0) {
            last_run_bytes_ = std::exchange(run_bytes_, 0);
        }
    }

private:
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    static constexpr std::chrono::microseconds longest_gap{100};  // Calls alone take 5 us there.
#else
    static constexpr std::chrono::microseconds longest_gap{5};
#endif

    const std::size_t long_run_;
    std::size_t run_bytes_ = 0;
    std::size_t last_run_bytes_ = 0;
    bool running_ = false;
    Range last_written_;
    Clock::time_point last_end_;
};

}  // namespace zipc::host
