#include "base/own_memory.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace zipc {
namespace {

constexpr std::size_t smallest_page = 4 * KiB;

std::byte* aligned_down(std::byte* byte, std::size_t unit) noexcept
{
    return byte - reinterpret_cast<std::uintptr_t>(byte) % unit;
}

template <typename Allows>
bool every_page(Bytes bytes, const Allows& allows) noexcept
{
    for (std::byte* at = bytes.data; at < bytes.end();
         at = aligned_down(at, smallest_page) + smallest_page) {
        if (!allows(at)) {
            return false;
        }
    }
    return true;
}

// Futex operations read a word, or add 0 to it atomically, and turn a fault into EFAULT.
bool futex_reaches(std::byte* byte, Access access) noexcept
{
    constexpr int wakes_nobody = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7a5);
    std::byte* word = aligned_down(byte, sizeof(int));
    int unused = 0;
    const long result =
        access == Access::read_write
            ? ::syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, nullptr, word, wakes_nobody)
            : ::syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, nullptr, &unused, 0);
    return result >= 0 || errno == EAGAIN;
}

#if defined(__x86_64__)

bool has_transactions() noexcept
{
    unsigned unused = 0;
    unsigned features = 0;
    return __get_cpuid_count(7, 0, &unused, &features, &unused, &unused) != 0 &&
           (features & bit_RTM) != 0;
}

// A fault inside a transaction only aborts it. So does much else, which makes "no" a "maybe". The
// processors that have transactions are mostly those whose system calls mitigations have slowed.
[[gnu::target("rtm"), gnu::no_sanitize_address, gnu::no_sanitize_thread]] bool transaction_reaches(
    volatile std::byte* byte, Access access) noexcept
{
    for (int attempt = 0; attempt < 2; ++attempt) {
        if (_xbegin() == _XBEGIN_STARTED) {
            const std::byte value = *byte;
            if (access == Access::read_write) {
                *byte = value;
            }
            _xend();
            return true;
        }
    }
    return false;
}

#endif

}  // namespace

int populate_pages(Bytes bytes, Access access) noexcept
{
    // MADV_POPULATE_READ and MADV_POPULATE_WRITE, by number for older C libraries.
    const int advice = access == Access::read_only ? 22 : 23;
    std::byte* start = aligned_down(bytes.data, page_size());
    return ::madvise(start, static_cast<std::size_t>(bytes.end() - start), advice) == 0 ? 0 : errno;
}

bool kernel_finds_accessible(Bytes bytes, Access access) noexcept
{
    return (bytes.size > smallest_page && populate_pages(bytes, access) == 0) ||
           every_page(bytes, [access](std::byte* at) { return futex_reaches(at, access); });
}

bool is_accessible(Bytes bytes, Access access) noexcept
{
#if defined(__x86_64__)
    static const bool transactional = has_transactions();
    if (transactional &&
        every_page(bytes, [access](std::byte* at) { return transaction_reaches(at, access); })) {
        return true;
    }
#endif
    return kernel_finds_accessible(bytes, access);
}

}  // namespace zipc
