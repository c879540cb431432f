#pragma once

#include "copy/helpers.h"
#include "copy/loops.h"

namespace zipc {

struct CopySettings {
    CopyLoop bulk_loop = CopyLoop::portable;  // One that this processor can run.
    std::size_t bulk_threshold = SIZE_MAX;
    std::size_t split_threshold = SIZE_MAX;
    std::optional<unsigned> helpers;
};

// Decides how the CPU makes a copy: with which loop, and on how many threads.
class Copier {
public:
    explicit Copier(const CopySettings& settings)
        : bulk_copy_(copy_function(settings.bulk_loop)),
          bulk_threshold_(settings.bulk_threshold),
          split_threshold_(settings.split_threshold),
          helpers_(settings.helpers)
    {
    }

    // Up to this length a copy is one plain memcpy, which callers may as well make themselves.
    [[nodiscard]] std::size_t max_plain_length() const noexcept
    {
        return std::max<std::size_t>(std::min(bulk_threshold_, split_threshold_), 1) - 1;
    }

    // The loop for any part of a transfer of this length.
    [[nodiscard]] CopyFunction loop_for(std::size_t length) const noexcept
    {
        return length >= bulk_threshold_ ? bulk_copy_ : cached_copy_;
    }

    // Calls copy_part for parts that cover `length` bytes once, perhaps on several threads.
    template <typename CopyPart>
    void in_parts(std::size_t length, const CopyPart& copy_part)
    {
        if (length < split_threshold_ || !helpers_.share(length, std::cref(copy_part))) {
            copy_part(Part{0, length});
        }
    }

private:
    const CopyFunction cached_copy_ = copy_function(CopyLoop::portable);
    const CopyFunction bulk_copy_;
    const std::size_t bulk_threshold_;
    const std::size_t split_threshold_;
    Helpers helpers_;
};

}  // namespace zipc
