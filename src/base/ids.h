#pragma once

#include <cstddef>
#include <cstdint>

namespace zipc {

// Pids, addresses and descriptors all come back. These numbers never do.
enum class ProcessId : std::uint64_t { none = 0 };  // Random, drawn anew after fork.
enum class WindowId : std::uint64_t { none = 0 };   // Counts up within one ProcessId.
enum class IfaceId : std::uint64_t { none = 0 };    // Counts up within one ProcessId.

// An address in the memory of whoever owns a window. It is never dereferenced.
enum class Address : std::uint64_t {};

template <typename Id>
constexpr unsigned long long raw(Id id) noexcept
{
    return static_cast<unsigned long long>(id);
}

constexpr Address operator+(Address address, std::size_t offset) noexcept
{
    return Address{raw(address) + offset};
}

constexpr std::size_t operator-(Address address, Address base) noexcept
{
    return raw(address) - raw(base);
}

inline Address address_of(const void* pointer) noexcept
{
    return Address{reinterpret_cast<std::uintptr_t>(pointer)};
}

struct Range {
    Address base{};
    std::size_t length = 0;

    [[nodiscard]] constexpr Address end() const noexcept { return base + length; }
    [[nodiscard]] constexpr bool overlaps(Range other) const noexcept
    {
        return base < other.end() && other.base < end();
    }

    // Written so that no sum can wrap: an address below the base gives a huge offset.
    [[nodiscard]] constexpr bool contains(Range inner) const noexcept
    {
        const std::size_t offset = inner.base - base;
        return offset <= length && inner.length <= length - offset;
    }
};

// Folds a word into a hash; a change of any one word always changes the result.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t word) noexcept
{
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    const std::uint64_t product = (hash ^ word) * golden_ratio;
    return product ^ (product >> 32U);
}

}  // namespace zipc
