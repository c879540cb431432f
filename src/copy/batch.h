#pragma once

#include "copy/batch_rule.h"

namespace zipc {

struct Copy {
    std::uint64_t to;
    std::uint64_t from;
    std::size_t length;
};

// Copies that may run in any order, to be submitted together.
class Batch {
public:
    static constexpr std::size_t max_copies = BatchRule::max_copies;

    [[nodiscard]] bool accepts(Range written) const noexcept { return rule_.accepts(written); }

    // A copy that continues the last one on both sides merges with it, if `may_merge`: neighbours
    // in different allocations must stay apart.
    void add(Copy copy, Range written, bool may_merge)
    {
        Copy* last = empty() ? nullptr : &copies_.back();
        rule_.add(written);
        if (may_merge && last != nullptr && last->to + last->length == copy.to &&
            last->from + last->length == copy.from) {
            last->length += copy.length;
        } else {
            last = &copies_.emplace_back(copy);
        }
        longest_ = std::max(longest_, last->length);
    }

    [[nodiscard]] bool empty() const noexcept { return copies_.empty(); }
    [[nodiscard]] bool is_full() const noexcept { return rule_.is_full(); }
    [[nodiscard]] const std::vector<Copy>& copies() const noexcept { return copies_; }

    // After merging.
    [[nodiscard]] std::size_t longest() const noexcept { return longest_; }

    void clear() noexcept
    {
        copies_.clear();
        rule_.clear();
        longest_ = 0;
    }

private:
    std::vector<Copy> copies_;
    BatchRule rule_;
    std::size_t longest_ = 0;
};

}  // namespace zipc
