#pragma once

#include "base/bytes.h"
#include "base/ids.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace zipc::test {

// Bytes that depend on the seed and never repeat, so that a misplaced or stale piece shows.
class Pattern {
public:
    explicit Pattern(std::uint64_t seed) : word_(mix(1, seed)) {}

    // Calls visit(offset, bytes) until it gives false, and says whether it never did.
    template <typename Visit>
    bool all_chunks(std::size_t size, const Visit& visit)
    {
        std::array<std::uint64_t, 512> chunk;  // NOLINT: generate() fills what is used.
        for (std::size_t at = 0; at < size; at += sizeof(chunk)) {
            const std::size_t length = std::min(size - at, sizeof(chunk));
            generate(chunk.data(), divide_up(length, sizeof(word_)));
            if (!visit(at, ConstBytes{reinterpret_cast<const std::byte*>(chunk.data()), length})) {
                return false;
            }
        }
        return true;
    }

private:
    // Instrumented, this would take most of the tests' time.
    __attribute__((no_sanitize("address", "thread", "undefined"))) void generate(
        std::uint64_t* words, std::size_t count)
    {
        std::uint64_t word = word_;
        for (std::size_t index = 0; index < count; ++index) {
            word += 0x9e3779b97f4a7c15;
            words[index] = (word ^ word >> 32U) * 0xd6e8feb86659fd93;
        }
        word_ = word;
    }

    std::uint64_t word_;
};

inline void fill(Bytes bytes, std::uint64_t seed)
{
    Pattern(seed).all_chunks(bytes.size, [&](std::size_t at, ConstBytes chunk) {
        std::memcpy(bytes.data + at, chunk.data, chunk.size);
        return true;
    });
}

inline bool holds(Bytes bytes, std::uint64_t seed)
{
    return Pattern(seed).all_chunks(bytes.size, [&](std::size_t at, ConstBytes chunk) {
        return std::memcmp(bytes.data + at, chunk.data, chunk.size) == 0;
    });
}

inline std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed)
{
    std::vector<std::byte> bytes(size);
    fill({bytes.data(), size}, seed);
    return bytes;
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
