#pragma once

#include "base/bytes.h"
#include "base/ids.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace zipc::test {

// Bytes that depend on the seed and never repeat, so that a misplaced or stale piece shows.
inline std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed)
{
    std::vector<std::byte> bytes(round_up(size, sizeof(seed)));
    for (std::size_t at = 0; at < size; at += sizeof(seed)) {
        const std::uint64_t word = mix(mix(1, seed), at);
        std::memcpy(&bytes[at], &word, sizeof(word));
    }
    bytes.resize(size);
    return bytes;
}

inline void fill(Bytes bytes, std::uint64_t seed)
{
    const auto source = pattern(bytes.size, seed);
    std::copy(source.begin(), source.end(), bytes.data);
}

inline bool holds(Bytes bytes, std::uint64_t seed)
{
    return bytes.size == 0 ||
           std::memcmp(bytes.data, pattern(bytes.size, seed).data(), bytes.size) == 0;
}

inline Bytes all_of(std::vector<std::byte>& bytes)
{
    return {bytes.data(), bytes.size()};
}

// A range with bytes on both sides that nothing may change.
struct Guarded {
    static constexpr std::size_t guard_size = 256;
    static constexpr std::uint64_t guard_seed = 0xdead;

    // The range starts `offset` bytes after the first guard's length.
    Guarded(std::byte* space, std::size_t offset, std::size_t size)
        : before{space, guard_size + offset},
          inner{before.end(), size},
          after{inner.end(), guard_size}
    {
    }

    static constexpr std::size_t space_for(std::size_t size) { return size + 3 * guard_size; }

    void arm(std::uint64_t inner_seed) const
    {
        fill(before, guard_seed);
        fill(inner, inner_seed);
        fill(after, guard_seed);
    }

    [[nodiscard]] bool has_only(std::uint64_t inner_seed) const
    {
        return holds(before, guard_seed) && holds(inner, inner_seed) && holds(after, guard_seed);
    }

    Bytes before;
    Bytes inner;
    Bytes after;
};

}  // namespace zipc::test
