#pragma once

#include "base/bytes.h"

#include <array>

namespace zipc {

// The loops for copies that do not fit the processor's cache.
enum class CopyLoop : unsigned {
    portable,  // memcpy.
    prefetch,  // AVX2, ordinary stores, with both sides fetched ahead.
    avx2,      // Streaming stores.
    avx512,    // Streaming stores.
    neon,      // Streaming stores, on aarch64.
};

inline constexpr std::array<CopyLoop, 5> all_copy_loops{
    CopyLoop::portable, CopyLoop::prefetch, CopyLoop::avx2, CopyLoop::avx512, CopyLoop::neon};

// Copies between ranges of any alignment. A later release orders its stores, as it does memcpy's.
using CopyFunction = void (*)(std::byte* to, ConstBytes from) noexcept;

// For copies within the cache. Up to this length it is memcpy on every processor.
constexpr std::size_t max_plain_memcpy = 2 * KiB;
void copy_cached(std::byte* to, ConstBytes from) noexcept;

// Null if this processor cannot run the loop.
CopyFunction copy_function(CopyLoop loop) noexcept;

CopyLoop fastest_copy_loop() noexcept;

// The loop for bytes that a far core will read next. Null where that has not been measured.
CopyFunction copy_function_for_far_reader() noexcept;

std::size_t level2_size() noexcept;

// The size from which a copy would mostly miss the last-level cache.
std::size_t default_bulk_threshold() noexcept;

}  // namespace zipc
