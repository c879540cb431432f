#include "copy/loops.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace zipc {
namespace {

void copy_portable(std::byte* to, ConstBytes from) noexcept
{
    std::memcpy(to, from.data, from.size);
}

#if defined(__x86_64__)

// Each of these copies one cache line to an aligned destination.

struct PrefetchingLine {
    static constexpr std::size_t pages_at_once = 1;

    [[gnu::target("avx2")]] static void copy(std::byte* to, const std::byte* from) noexcept
    {
        constexpr std::size_t ahead = 1 * KiB;
        __builtin_prefetch(from + ahead);
        __builtin_prefetch(to + ahead, 1);
        const auto* source = reinterpret_cast<const __m256i*>(from);
        auto* target = reinterpret_cast<__m256i*>(to);
        _mm256_store_si256(target, _mm256_loadu_si256(source));
        _mm256_store_si256(target + 1, _mm256_loadu_si256(source + 1));
    }
};

struct StreamingAvx2Line {
    static constexpr std::size_t pages_at_once = 1;

    [[gnu::target("avx2")]] static void copy(std::byte* to, const std::byte* from) noexcept
    {
        const auto* source = reinterpret_cast<const __m256i*>(from);
        auto* target = reinterpret_cast<__m256i*>(to);
        const __m256i low = _mm256_loadu_si256(source);
        const __m256i high = _mm256_loadu_si256(source + 1);
        _mm256_stream_si256(target, low);
        _mm256_stream_si256(target + 1, high);
    }
};

struct StreamingAvx512Line {
    // Intel's prefetcher follows one stream per page, so several pages keep more loads in flight.
    static constexpr std::size_t pages_at_once = 4;

    [[gnu::target("avx512f")]] static void copy(std::byte* to, const std::byte* from) noexcept
    {
        _mm512_stream_si512(reinterpret_cast<__m512i*>(to), _mm512_loadu_si512(from));
    }
};

template <typename Line>
void copy_by_lines(std::byte* to, ConstBytes from) noexcept
{
    constexpr std::size_t page = 4 * KiB;
    constexpr std::size_t block = Line::pages_at_once * page;
    std::size_t done = std::min(from.size, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
    std::memcpy(to, from.data, done);
    for (; from.size - done >= block; done += block) {
        for (std::size_t offset = done; offset < done + page; offset += 2 * cache_line) {
            for (std::size_t at = offset; at < offset + block; at += page) {
                Line::copy(to + at, from.data + at);
                Line::copy(to + at + cache_line, from.data + at + cache_line);
            }
        }
    }
    for (; from.size - done >= cache_line; done += cache_line) {
        Line::copy(to + done, from.data + done);
    }
    _mm_sfence();
    std::memcpy(to + done, from.data + done, from.size - done);
}

[[gnu::target("avx2"), gnu::flatten]] void copy_prefetch(std::byte* to, ConstBytes from) noexcept
{
    copy_by_lines<PrefetchingLine>(to, from);
}

[[gnu::target("avx2"), gnu::flatten]] void copy_avx2(std::byte* to, ConstBytes from) noexcept
{
    copy_by_lines<StreamingAvx2Line>(to, from);
}

[[gnu::target("avx512f"), gnu::flatten]] void copy_avx512(std::byte* to, ConstBytes from) noexcept
{
    copy_by_lines<StreamingAvx512Line>(to, from);
}

// Prefetching would slow it down within the L1 cache.
[[gnu::target("avx2")]] void copy_vectors(std::byte* to, ConstBytes from) noexcept
{
    constexpr std::size_t step = 4 * sizeof(__m256i);
    std::size_t done = std::min(from.size, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
    std::memcpy(to, from.data, done);
    for (; from.size - done >= step; done += step) {
        const auto* source = reinterpret_cast<const __m256i*>(from.data + done);
        auto* target = reinterpret_cast<__m256i*>(to + done);
        const __m256i first = _mm256_loadu_si256(source);
        const __m256i second = _mm256_loadu_si256(source + 1);
        const __m256i third = _mm256_loadu_si256(source + 2);
        const __m256i fourth = _mm256_loadu_si256(source + 3);
        _mm256_store_si256(target, first);
        _mm256_store_si256(target + 1, second);
        _mm256_store_si256(target + 2, third);
        _mm256_store_si256(target + 3, fourth);
    }
    std::memcpy(to + done, from.data + done, from.size - done);
}

// glibc's memcpy uses "rep movsb" from about 2 KiB. On AMD's Zen 3 that runs at a twentieth of its
// speed if the destination lies a few bytes further into its page than the source, as malloc's
// blocks do. Zen 5 has no such case, and between two cores it is faster than the loops here.
bool is_amd_before_zen5() noexcept
{
    constexpr unsigned zen5_family = 0x1a;
    unsigned signature = 0;
    unsigned unused = 0;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    const unsigned family = (signature >> 8U & 0xfU) + (signature >> 20U & 0xffU);
    __builtin_cpu_init();
    return __builtin_cpu_is("amd") && family < zen5_family;
}

// Asked once, since a hypervisor traps CPUID.
const bool has_slow_memcpy = is_amd_before_zen5();

#elif defined(__aarch64__)

// gcc has no intrinsic for STNP. Barriers order it like any other store, so it needs no fence.
void copy_neon(std::byte* to, ConstBytes from) noexcept
{
    static_assert(cache_line == 64);
    std::size_t done = std::min(from.size, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
    std::memcpy(to, from.data, done);
    for (; from.size - done >= cache_line; done += cache_line) {
        asm volatile(
            "ldp q0, q1, [%[source]]\n"
            "ldp q2, q3, [%[source], #32]\n"
            "stnp q0, q1, [%[target]]\n"
            "stnp q2, q3, [%[target], #32]"
            :
            : [target] "r"(to + done), [source] "r"(from.data + done)
            : "v0", "v1", "v2", "v3", "memory");
    }
    std::memcpy(to + done, from.data + done, from.size - done);
}

#endif

}  // namespace

void copy_cached(std::byte* to, ConstBytes from) noexcept
{
#if defined(__x86_64__)
    if (from.size > max_plain_memcpy && has_slow_memcpy && __builtin_cpu_supports("avx2")) {
        return copy_vectors(to, from);
    }
#endif
    std::memcpy(to, from.data, from.size);
}

CopyFunction copy_function(CopyLoop loop) noexcept
{
#if defined(__x86_64__)
    if (loop == CopyLoop::prefetch && __builtin_cpu_supports("avx2")) {
        return copy_prefetch;
    }
    if (loop == CopyLoop::avx2 && __builtin_cpu_supports("avx2")) {
        return copy_avx2;
    }
    if (loop == CopyLoop::avx512 && __builtin_cpu_supports("avx512f")) {
        return copy_avx512;
    }
#elif defined(__aarch64__)
    if (loop == CopyLoop::neon) {
        return copy_neon;
    }
#endif
    return loop == CopyLoop::portable ? copy_portable : nullptr;
}

CopyLoop fastest_copy_loop() noexcept
{
#if defined(__x86_64__)
    // From Skylake to Cooper Lake, one core's streaming stores are slower than its prefetched
    // ordinary ones. Older compilers lack those names, but only that family has VL without VBMI.
    const bool skylake_server = __builtin_cpu_is("intel") && __builtin_cpu_supports("avx512vl") &&
                                !__builtin_cpu_supports("avx512vbmi");
    if (skylake_server && __builtin_cpu_supports("avx2")) {
        return CopyLoop::prefetch;
    }
    if (__builtin_cpu_is("intel") && __builtin_cpu_supports("avx512f")) {
        return CopyLoop::avx512;
    }
    return __builtin_cpu_supports("avx2") ? CopyLoop::avx2 : CopyLoop::portable;
#elif defined(__aarch64__)
    return CopyLoop::neon;
#else
    return CopyLoop::portable;
#endif
}

CopyFunction copy_function_for_far_reader() noexcept
{
#if defined(__x86_64__)
    if (__builtin_cpu_is("amd")) {
        return copy_function(has_slow_memcpy ? CopyLoop::avx2 : CopyLoop::portable);
    }
#endif
    return nullptr;
}

std::size_t level2_size() noexcept
{
    return static_cast<std::size_t>(std::max(::sysconf(_SC_LEVEL2_CACHE_SIZE), 0L));
}

std::size_t default_bulk_threshold() noexcept
{
    // Source and destination share the cache with everything else, hence a third. The ceiling is
    // for large servers, where one core can reach only a slice of the size that is reported.
    constexpr std::size_t ceiling = 12 * MiB;
    const long last_level = ::sysconf(_SC_LEVEL3_CACHE_SIZE);
    return last_level > 0 ? std::min(static_cast<std::size_t>(last_level) / 3, ceiling) : ceiling;
}

}  // namespace zipc
