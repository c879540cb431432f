#pragma once

#include "base/bytes.h"

#include <algorithm>
#include <cstdint>

namespace zipc {

enum class PartIndex : std::size_t {};
enum class Channel : std::uint32_t {};

struct Part {
    std::size_t offset;
    std::size_t length;
};

// Cuts a transfer into parts of one size; only the last may be shorter, and none is empty.
class Partition {
public:
    constexpr Partition(std::size_t length, std::size_t part_size) noexcept
        : length_(length), part_size_(part_size)
    {
    }

    [[nodiscard]] constexpr std::size_t count() const noexcept
    {
        return divide_up(length_, part_size_);
    }

    [[nodiscard]] constexpr Part operator[](PartIndex index) const noexcept
    {
        const std::size_t offset = static_cast<std::size_t>(index) * part_size_;
        return {offset, std::min(part_size_, length_ - offset)};
    }

private:
    std::size_t length_;
    std::size_t part_size_;
};

// Deals parts onto 2^k channels: part p goes to (base + reverse_k(p)) mod 2^k, where reverse_k
// reverses the low k bits. A few parts thus land far apart, and every 2^k parts make a full round.
class ChannelMap {
public:
    // The fewest channels that are at least `wanted`.
    constexpr ChannelMap(std::uint32_t wanted, Channel base) noexcept
        : base_(static_cast<std::uint32_t>(base))
    {
        while (count() < wanted) {
            ++bits_;
        }
    }

    [[nodiscard]] constexpr std::uint32_t count() const noexcept { return 1U << bits_; }

    [[nodiscard]] constexpr Channel channel_of(PartIndex part) const noexcept
    {
        return Channel{(base_ + reversed(static_cast<std::uint32_t>(part))) & (count() - 1)};
    }

    // The inverse: the part that a channel carries in the given round.
    [[nodiscard]] constexpr PartIndex part_on(Channel channel, std::size_t round) const noexcept
    {
        return PartIndex{round * count() + reversed(static_cast<std::uint32_t>(channel) - base_)};
    }

private:
    [[nodiscard]] constexpr std::uint32_t reversed(std::uint32_t value) const noexcept
    {
        std::uint32_t result = 0;
        for (std::uint32_t bit = 0; bit < bits_; ++bit) {
            result = (result << 1U) | ((value >> bit) & 1U);
        }
        return result;
    }

    std::uint32_t base_;
    std::uint32_t bits_ = 0;
};

}  // namespace zipc
