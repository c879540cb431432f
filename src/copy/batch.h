#pragma once

#include "base/bytes.h"
#include "base/ids.h"

#include <algorithm>
#include <map>
#include <vector>

namespace zipc {

struct Copy {
    std::uint64_t to;
    std::uint64_t from;
    std::size_t length;
};

// Copies that may run in any order, to be submitted together. They are of one size class, so that
// small ones never wait for large ones, and no two write the same byte.
class Batch {
public:
    static constexpr std::size_t max_copies = 1024;

    enum class SizeClass { small, medium, large };

    static constexpr SizeClass size_class_of(std::size_t length) noexcept
    {
        return length <= 64 * KiB ? SizeClass::small
               : length <= MiB    ? SizeClass::medium
                                  : SizeClass::large;
    }

    // `written` is the destination as its owner knows it: two mappings may show the same memory.
    [[nodiscard]] bool accepts(Range written) const noexcept
    {
        if (empty()) {
            return true;
        }
        const auto below_its_end = written_.upper_bound(written.end());
        return !is_full() && size_class_of(written.length) == size_class_ &&
               (below_its_end == written_.end() || below_its_end->second <= written.base);
    }

    // A copy that continues the last one on both sides merges with it, if `may_merge`: neighbours
    // in different allocations must stay apart.
    void add(Copy copy, Range written, bool may_merge)
    {
        size_class_ = size_class_of(copy.length);
        Copy* last = empty() ? nullptr : &copies_.back();
        written_.emplace(written.base, written.end());
        if (may_merge && last != nullptr && last->to + last->length == copy.to &&
            last->from + last->length == copy.from) {
            last->length += copy.length;
        } else {
            last = &copies_.emplace_back(copy);
        }
        longest_ = std::max(longest_, last->length);
    }

    [[nodiscard]] bool empty() const noexcept { return copies_.empty(); }
    [[nodiscard]] bool is_full() const noexcept
    {
        return written_.size() >= (size_class_ == SizeClass::large ? 1 : max_copies);
    }
    [[nodiscard]] const std::vector<Copy>& copies() const noexcept { return copies_; }

    // After merging.
    [[nodiscard]] std::size_t longest() const noexcept { return longest_; }

    void clear() noexcept
    {
        copies_.clear();
        written_.clear();
        longest_ = 0;
    }

private:
    std::vector<Copy> copies_;
    std::map<Address, Address, std::greater<>> written_;  // From start to end; the highest first.
    SizeClass size_class_ = SizeClass::small;
    std::size_t longest_ = 0;
};

}  // namespace zipc
