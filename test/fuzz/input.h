#pragma once

#include "base/bytes.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace zipc::fuzz {

// The fuzzer's bytes, read as choices. Targets start from what an honest peer would send and let
// these damage it, so the empty input is a valid conversation and no corpus is needed.
class Input {
public:
    explicit Input(ConstBytes bytes) noexcept : rest_(bytes) {}

    [[nodiscard]] bool empty() const noexcept { return rest_.size == 0; }
    [[nodiscard]] bool has_damaged() const noexcept { return has_damaged_; }

    // Gives away the second half, for another thread.
    Input split() noexcept
    {
        const std::size_t given = rest_.size / 2;
        rest_.size -= given;
        return Input({rest_.end(), given});
    }

    std::size_t below(std::size_t limit) noexcept { return take(limit <= 256 ? 1 : 3) % limit; }

    // False once the input has run out.
    bool one_in(std::size_t chances) noexcept { return below(chances) == chances - 1; }

    template <typename Choices>
    const auto& pick(const Choices& choices) noexcept
    {
        return choices[below(choices.size())];
    }

    // Most often an edge, where checks go wrong.
    std::size_t up_to(std::size_t most) noexcept
    {
        const std::size_t near = std::min(below(130), most);
        return one_in(3) ? below(most + 1) : one_in(2) ? most - near : near;
    }

    template <typename T>
    T damaged(T value) noexcept
    {
        static_assert(std::is_trivially_copyable_v<T>);
        damage({reinterpret_cast<std::byte*>(&value), sizeof(T)}, alignof(T));
        return value;
    }

    // Bends any number of what may be fields.
    void damage(Bytes bytes, std::size_t alignment = 8) noexcept
    {
        while (bytes.size != 0 && one_in(2)) {
            const std::size_t width = std::min(std::size_t{8} >> below(4), bytes.size);
            const std::size_t unit = std::min(width, alignment);
            std::byte* field = bytes.data + below((bytes.size - width) / unit + 1) * unit;
            std::uint64_t word = 0;
            std::memcpy(&word, field, width);
            word = bent(word, width);
            std::memcpy(field, &word, width);
            has_damaged_ = true;
        }
    }

private:
    std::uint64_t take(std::size_t size) noexcept
    {
        std::uint64_t value = 0;
        for (; size != 0 && !empty(); --size) {
            value = value << 8U | static_cast<std::uint64_t>(*rest_.data);
            rest_ = rest_.slice(1, rest_.size - 1);
        }
        return value;
    }

    std::uint64_t bent(std::uint64_t word, std::size_t width) noexcept
    {
        const std::uint64_t bit = std::uint64_t{1} << below(8 * width);
        const std::uint64_t few = below(4);
        const std::array<std::uint64_t, 8> near{
            word + few + 1, word - few - 1, word + bit, word - bit, word ^ bit, few, ~few, bit};
        return one_in(8) ? take(width) : pick(near);
    }

    ConstBytes rest_;
    bool has_damaged_ = false;
};

}  // namespace zipc::fuzz
