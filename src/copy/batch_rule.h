#pragma once

#include "base/bytes.h"
#include "base/ids.h"

#include <algorithm>
#include <vector>

namespace zipc {

// Decides which copies may run together, in any order. They are of one size class, so that small
// ones never wait for large ones, and no two write the same byte.
class BatchRule {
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
        return written_.empty() ||
               (!is_full() && size_class_of(written.length) == size_class_ && !overlaps(written));
    }

    [[nodiscard]] bool overlaps(Range written) const noexcept
    {
        const auto next = first_ending_after(written.base);
        return next != written_.end() && next->base < written.end();
    }

    void add(Range written)
    {
        size_class_ = size_class_of(written.length);
        written_.insert(first_ending_after(written.base), written);
    }

    [[nodiscard]] bool is_full() const noexcept
    {
        return written_.size() >= (size_class_ == SizeClass::large ? 1 : max_copies);
    }

    void clear() noexcept { written_.clear(); }

private:
    // A binary search with no branch to mispredict: scattered blocks come in no order.
    [[nodiscard]] std::vector<Range>::const_iterator first_ending_after(Address at) const noexcept
    {
        if (written_.empty() || written_.back().end() <= at) {
            return written_.end();
        }
        auto first = written_.begin();
        for (auto count = written_.end() - first; count > 1; count -= count / 2) {
            first += first[count / 2 - 1].end() <= at ? count / 2 : 0;
        }
        return first;
    }

    std::vector<Range> written_;  // In the order of their addresses.
    SizeClass size_class_ = SizeClass::small;
};

}  // namespace zipc
