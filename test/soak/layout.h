#pragma once

#include "base/bytes.h"

#include <array>

// A window starts with one word that everybody updates at once, and goes on with parts, each of
// which one initiator at a time may claim. Byte p of the word goes with part p, and its last byte
// is the owner's.

namespace zipc::soak {

enum class Memory : unsigned { allocated, heap, memfd };
constexpr unsigned memory_count = 3;

constexpr const char* name_of(Memory memory)
{
    return std::array{"allocated", "heap", "memfd"}[static_cast<unsigned>(memory)];
}

constexpr std::size_t common_word_size = 8;
constexpr std::array<std::size_t, 5> part_sizes{1000, 24 * KiB, 96 * KiB, 600 * KiB, 4 * MiB};
constexpr unsigned part_count = part_sizes.size();
static_assert(part_count < common_word_size);

constexpr std::size_t start_of_part(unsigned part)
{
    return part == 0 ? common_word_size : start_of_part(part - 1) + part_sizes[part - 1];
}

constexpr std::size_t window_size = start_of_part(part_count);

}  // namespace zipc::soak
