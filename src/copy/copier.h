#pragma once

#include "copy/helpers.h"
#include "copy/loops.h"
#include "copy/pieces.h"

namespace zipc {

struct CopySettings {
    CopyLoop bulk_loop = CopyLoop::portable;  // One that this processor can run.
    std::size_t bulk_threshold = SIZE_MAX;
    std::size_t split_threshold = SIZE_MAX;
    std::optional<unsigned> helpers;
};

// Of the copies that follow each other with no pause, up to the one at hand.
enum class RunLength : std::uint8_t { within_the_cache, past_the_cache };

// Decides how the CPU makes a copy: with which loop, and on how many threads.
class Copier {
public:
    explicit Copier(const CopySettings& settings)
        : bulk_copy_(copy_function(settings.bulk_loop)),
          bulk_threshold_(settings.bulk_threshold),
          max_level2_length_(settings.bulk_loop == CopyLoop::prefetch ? level2_size() / 3 : 0),
          split_threshold_(settings.split_threshold),
          helpers_(settings.helpers)
    {
    }

    // Up to this length a copy is one copy_cached(), which callers may as well make themselves.
    [[nodiscard]] std::size_t max_plain_length() const noexcept
    {
        return std::clamp<std::size_t>(std::min(bulk_threshold_, split_threshold_), 1,
                                       level1_size + 1) -
               1;
    }

    // The loop for any part of a transfer of this length.
    [[nodiscard]] CopyFunction loop_for(std::size_t length) const noexcept
    {
        const bool fits_l2_only = length > level1_size && length <= max_level2_length_;
        return length >= bulk_threshold_ || fits_l2_only ? bulk_copy_ : copy_cached;
    }

    // Scattered pieces are mostly out of the cache, where prefetching wins at any total length.
    [[nodiscard]] CopyFunction loop_for(Pieces pieces, RunLength run) const noexcept
    {
        const bool is_cold = max_level2_length_ != 0 || run == RunLength::past_the_cache;
        return pieces.all().size > 1 && is_cold ? bulk_copy_ : loop_for(pieces.length());
    }

    [[nodiscard]] std::size_t bulk_threshold() const noexcept { return bulk_threshold_; }

    [[nodiscard]] bool may_split(std::size_t length) const noexcept
    {
        return length >= split_threshold_;
    }

    // Calls copy_part for parts that cover `length` bytes once, perhaps on several threads.
    template <typename CopyPart>
    void in_parts(std::size_t length, const CopyPart& copy_part)
    {
        if (!may_split(length) || !helpers_.share(length, std::cref(copy_part))) {
            copy_part(Part{0, length});
        }
    }

    // Whether a long enough copy would get a helper now.
    [[nodiscard]] bool has_helpers() { return reserve(SIZE_MAX - 1).size() != 0; }

    [[nodiscard]] Helpers::Reservation reserve(std::size_t length)
    {
        return may_split(length) ? helpers_.reserve(length) : Helpers::Reservation();
    }

private:
    static constexpr std::size_t level1_size = 32 * KiB;

    const CopyFunction bulk_copy_;
    const std::size_t bulk_threshold_;
    // Where the prefetching loop is the best for bulk, it also beats memcpy within the L2 cache.
    const std::size_t max_level2_length_;
    const std::size_t split_threshold_;
    Helpers helpers_;
};

}  // namespace zipc
