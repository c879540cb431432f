#pragma once

#include "base/bytes.h"

#include <algorithm>
#include <cstdint>

namespace zipc::heap {

// A run of pages, by their numbers within one segment.
struct Pages {
    static constexpr Pages between(std::size_t first, std::size_t end) noexcept
    {
        return {first, end > first ? end - first : 0};
    }

    [[nodiscard]] constexpr std::size_t end() const noexcept { return first + count; }
    [[nodiscard]] constexpr Pages shared_with(Pages other) const noexcept
    {
        return between(std::max(first, other.first), std::min(end(), other.end()));
    }

    // The whole units that lie within it, and those that it touches.
    [[nodiscard]] constexpr Pages inner(std::size_t unit) const noexcept
    {
        return between(round_up(first, unit), end() / unit * unit);
    }
    [[nodiscard]] constexpr Pages outer(std::size_t unit) const noexcept
    {
        return between(first / unit * unit, round_up(end(), unit));
    }

    std::size_t first = 0;
    std::size_t count = 0;
};

// One bit for each page, in words that it does not own.
class Bitmap {
public:
    using Word = std::uint64_t;
    static constexpr std::size_t word_bits = 64;

    Bitmap() = default;
    explicit Bitmap(Word* words) noexcept : words_(words) {}

    [[nodiscard]] Word word(std::size_t index) const noexcept { return words_[index]; }

    void set(Pages pages) noexcept
    {
        for_each_word(pages, [](Word& word, Word mask) { word |= mask; });
    }

    // It writes only words that change, so that a bitmap which is never set takes no memory.
    void clear(Pages pages) noexcept
    {
        for_each_word(pages, [](Word& word, Word mask) {
            if ((word & mask) != 0) {
                word &= ~mask;
            }
        });
    }

    [[nodiscard]] std::size_t count(Pages pages) const noexcept
    {
        std::size_t total = 0;
        for_each_word(pages,
                      [&](Word word, Word mask) { total += __builtin_popcountll(word & mask); });
        return total;
    }

    [[nodiscard]] bool any(Pages pages) const noexcept { return find(true, pages) != pages.end(); }

    // The first of these pages whose bit has the value, or their end.
    [[nodiscard]] std::size_t find(bool value, Pages pages) const noexcept
    {
        for (std::size_t at = pages.first; at < pages.end(); at = round_up(at + 1, word_bits)) {
            const Word word = words_[at / word_bits];
            if (const Word rest = (value ? word : ~word) >> at % word_bits; rest != 0) {
                return std::min(at + __builtin_ctzll(rest), pages.end());
            }
        }
        return pages.end();
    }

    // One past the last of these pages whose bit has the value, or their start.
    [[nodiscard]] std::size_t find_last(bool value, Pages pages) const noexcept
    {
        for (std::size_t end = pages.end(); end > pages.first;
             end = (end - 1) / word_bits * word_bits) {
            const Word word = words_[(end - 1) / word_bits];
            if (const Word rest = (value ? word : ~word) << -end % word_bits; rest != 0) {
                return std::max(end - __builtin_clzll(rest), pages.first);
            }
        }
        return pages.first;
    }

    // Each is empty if no bit has the value.
    [[nodiscard]] Pages first_run(bool value, Pages pages) const noexcept
    {
        const std::size_t first = find(value, pages);
        return Pages::between(first, find(!value, Pages::between(first, pages.end())));
    }
    [[nodiscard]] Pages last_run(bool value, Pages pages) const noexcept
    {
        const std::size_t end = find_last(value, pages);
        return Pages::between(find_last(!value, Pages::between(pages.first, end)), end);
    }

    template <typename Visit>
    void for_each_run(bool value, Pages pages, const Visit& visit) const
    {
        for (Pages run = first_run(value, pages); run.count != 0;
             run = first_run(value, Pages::between(run.end(), pages.end()))) {
            visit(run);
        }
    }

private:
    template <typename Visit>
    void for_each_word(Pages pages, const Visit& visit) const noexcept
    {
        for (std::size_t at = pages.first; at < pages.end();) {
            const std::size_t bits = std::min(word_bits - at % word_bits, pages.end() - at);
            visit(words_[at / word_bits], ~Word{0} >> (word_bits - bits) << at % word_bits);
            at += bits;
        }
    }

    Word* words_ = nullptr;
};

}  // namespace zipc::heap
