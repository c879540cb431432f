#pragma once

#include <cstddef>
#include <type_traits>

namespace zipc {

constexpr std::size_t KiB = 1024;
constexpr std::size_t MiB = 1024 * KiB;
constexpr std::size_t cache_line = 64;

template <typename T>
struct Span {
    T* data = nullptr;
    std::size_t size = 0;

    [[nodiscard]] constexpr T* begin() const noexcept { return data; }
    [[nodiscard]] constexpr T* end() const noexcept { return data + size; }
    [[nodiscard]] constexpr Span slice(std::size_t offset, std::size_t count) const noexcept
    {
        return {data + offset, count};
    }
};

using Bytes = Span<std::byte>;
using ConstBytes = Span<const std::byte>;

template <typename T>
ConstBytes bytes_of(const T& value) noexcept
{
    static_assert(std::is_trivially_copyable_v<T>);
    return {reinterpret_cast<const std::byte*>(&value), sizeof(T)};
}

constexpr std::size_t divide_up(std::size_t value, std::size_t unit) noexcept
{
    return value / unit + (value % unit == 0 ? 0 : 1);
}

constexpr std::size_t round_up(std::size_t value, std::size_t unit) noexcept
{
    return (value + unit - 1) / unit * unit;
}

// Branch hints, for the paths where a few nanoseconds show.
[[gnu::always_inline]] constexpr bool likely(bool condition) noexcept
{
    return __builtin_expect(static_cast<long>(condition), 1) != 0;
}

[[gnu::always_inline]] constexpr bool unlikely(bool condition) noexcept
{
    return __builtin_expect(static_cast<long>(condition), 0) != 0;
}

}  // namespace zipc
