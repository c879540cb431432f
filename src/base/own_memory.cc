#include "base/own_memory.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <cstdint>

namespace zipc {
namespace {

constexpr std::size_t smallest_page = 4 * KiB;

std::byte* aligned_down(std::byte* byte, std::size_t unit) noexcept
{
    return byte - reinterpret_cast<std::uintptr_t>(byte) % unit;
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

}  // namespace

int populate_pages(Bytes bytes, Access access) noexcept
{
    // MADV_POPULATE_READ and MADV_POPULATE_WRITE, by number for older C libraries.
    const int advice = access == Access::read_only ? 22 : 23;
    std::byte* start = aligned_down(bytes.data, page_size());
    return ::madvise(start, static_cast<std::size_t>(bytes.end() - start), advice) == 0 ? 0 : errno;
}

bool is_accessible(Bytes bytes, Access access) noexcept
{
    if (bytes.size > smallest_page && populate_pages(bytes, access) == 0) {
        return true;
    }
    for (std::byte* at = bytes.data; at < bytes.end();
         at = aligned_down(at, smallest_page) + smallest_page) {
        if (!futex_reaches(at, access)) {
            return false;
        }
    }
    return true;
}

}  // namespace zipc
