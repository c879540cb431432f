#pragma once

#include "base/bytes.h"

#include <array>

// A window starts with one word that everybody updates at once, and goes on with plots, each of
// which one initiator at a time may claim. Byte p of the word goes with plot p, and its last byte
// is the owner's.

namespace zipc::soak {

enum class Memory : unsigned { allocated, heap, memfd };
constexpr unsigned memory_count = 3;

constexpr const char* name_of(Memory memory)
{
    return std::array{"allocated", "heap", "memfd"}[static_cast<unsigned>(memory)];
}

constexpr std::size_t common_word_size = 8;
constexpr std::array<std::size_t, 5> plot_sizes{1000, 24 * KiB, 96 * KiB, 600 * KiB, 4 * MiB};
constexpr unsigned plot_count = plot_sizes.size();
static_assert(plot_count < common_word_size);

constexpr std::size_t start_of_plot(unsigned plot)
{
    return plot == 0 ? common_word_size : start_of_plot(plot - 1) + plot_sizes[plot - 1];
}

constexpr std::size_t window_size = start_of_plot(plot_count);

}  // namespace zipc::soak
