#pragma once

#include "heap/bitmap.h"

#include <optional>

namespace zipc::heap {

// Finds the lowest run of free pages that is long enough, in logarithmic time. Going by address
// keeps the heap compact, and so reuses pages that are resident and mapped by peers already.
class FreePages {
public:
    // The lengths of the runs of free pages below one node of a binary tree over the bitmap's
    // words.
    struct Runs {
        std::uint32_t leading;
        std::uint32_t trailing;
        std::uint32_t longest;
    };

    static constexpr std::size_t words_for(std::size_t pages) noexcept
    {
        std::size_t words = 1;
        while (words * Bitmap::word_bits < pages) {
            words *= 2;
        }
        return words;
    }

    FreePages() = default;

    // Both arrays start as zeros, which means that no page is free. The tree has twice the words.
    FreePages(Span<Bitmap::Word> words, Runs* tree) noexcept
        : bits_(words.data), tree_(tree), leaves_(words.size)
    {
    }

    [[nodiscard]] const Bitmap& bits() const noexcept { return bits_; }

    void add(Pages pages) noexcept
    {
        bits_.set(pages);
        update(pages);
    }
    void remove(Pages pages) noexcept
    {
        bits_.clear(pages);
        update(pages);
    }

    [[nodiscard]] std::optional<Pages> first_fit(std::size_t count) const noexcept
    {
        if (tree_[1].longest < count) {
            return std::nullopt;
        }
        Pages below{0, leaves_ * Bitmap::word_bits};
        for (std::size_t node = 1; node < leaves_;) {
            below.count /= 2;
            node *= 2;
            const Runs& left = tree_[node];
            if (left.longest >= count) {
                continue;
            }
            if (left.trailing + tree_[node + 1].leading >= count) {
                return Pages{below.end() - left.trailing, count};
            }
            below.first = below.end();
            ++node;
        }
        Pages run = bits_.first_run(true, below);
        while (run.count < count) {
            run = bits_.first_run(true, Pages::between(run.end(), below.end()));
        }
        return Pages{run.first, count};
    }

private:
    static Runs runs_in(Bitmap::Word word) noexcept
    {
        constexpr std::uint32_t all = Bitmap::word_bits;
        if (~word == 0) {
            return {all, all, all};
        }
        Runs runs{static_cast<std::uint32_t>(__builtin_ctzll(~word)),
                  static_cast<std::uint32_t>(__builtin_clzll(~word)), 0};
        while (word != 0) {
            word >>= __builtin_ctzll(word);
            const std::uint32_t length = __builtin_ctzll(~word);
            runs.longest = std::max(runs.longest, length);
            word >>= length;
        }
        return runs;
    }

    void update(Pages pages) noexcept
    {
        if (pages.count == 0) {
            return;
        }
        std::size_t low = leaves_ + pages.first / Bitmap::word_bits;
        std::size_t high = leaves_ + (pages.end() - 1) / Bitmap::word_bits;
        for (std::size_t node = low; node <= high; ++node) {
            tree_[node] = runs_in(bits_.word(node - leaves_));
        }
        for (std::uint32_t half = Bitmap::word_bits; low > 1; half *= 2) {
            low /= 2;
            high /= 2;
            for (std::size_t node = low; node <= high; ++node) {
                const Runs& left = tree_[2 * node];
                const Runs& right = tree_[2 * node + 1];
                tree_[node] = {
                    left.leading == half ? half + right.leading : left.leading,
                    right.trailing == half ? half + left.trailing : right.trailing,
                    std::max({left.longest, right.longest, left.trailing + right.leading})};
            }
        }
    }

    Bitmap bits_;
    Runs* tree_ = nullptr;  // The root is at 1, and the leaves follow the inner nodes.
    std::size_t leaves_ = 0;
};

}  // namespace zipc::heap
