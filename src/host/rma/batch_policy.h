#pragma once

#include "copy/copier.h"
#include "host/common/tuning.h"

#include <utility>

namespace zipc::host {

// A *run* is what one worker posts between two calls of progress or flush. Its first zero-copy
// transfer goes at once, and later ones may wait for the end of the run, to go as a batch.
class BatchPolicy {
public:
    explicit BatchPolicy(const Copier& copier) noexcept : long_run_(copier.bulk_threshold()) {}

    // False if a run is under way already.
    bool start_run() noexcept { return !std::exchange(is_in_a_run_, true); }

    void end_run() noexcept
    {
        is_in_a_run_ = false;
        if (run_bytes_ != 0) {
            last_run_bytes_ = std::exchange(run_bytes_, 0);
        }
    }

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

    [[nodiscard]] bool may_batch_mapped(std::size_t length) const noexcept
    {
        return length >= (run_length() == RunLength::past_the_cache
                              ? tuning::min_mapped_piece_past_the_cache
                              : tuning::min_mapped_piece);
    }

    // A transfer that overwrites the last one could not share its batch.
    [[nodiscard]] bool overlaps_last_write(Range written) const noexcept
    {
        return written.overlaps(last_written_);
    }
    void note_written(Range written) noexcept { last_written_ = written; }

private:
    const std::size_t long_run_;
    std::size_t run_bytes_ = 0;
    std::size_t last_run_bytes_ = 0;
    bool is_in_a_run_ = false;
    Range last_written_;
};

}  // namespace zipc::host
