#pragma once

#include "copy/loops.h"

#include <cstdint>
#include <cstring>

namespace zipc {

// Starts the page walks and first misses of a copy that comes next. It never faults.
inline void fetch_ends(const std::byte* bytes, std::size_t length) noexcept
{
    __builtin_prefetch(bytes);
    // By integers, for a peer's request may hold any address.
    __builtin_prefetch(
        reinterpret_cast<const std::byte*>(reinterpret_cast<std::uintptr_t>(bytes) + length - 1));
}

// copy_cached(), without the call for the sizes of a header or a flag. A value of 4 or 8 bytes is
// written once and whole: a second store could undo what a polling reader wrote in between.
inline void copy_small(std::byte* to, ConstBytes from) noexcept
{
    if (likely(from.size == 8)) {
        std::memcpy(to, from.data, 8);
    } else if (from.size == 4) {
        std::memcpy(to, from.data, 4);
    } else if (from.size > max_plain_memcpy) {
        copy_cached(to, from);
    } else if (from.size != 0) {
        std::memcpy(to, from.data, from.size);
    }
}

}  // namespace zipc
