#pragma once

#include "base/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

// Direct system calls, for use under the heap's lock. UCX, Open MPI and profilers hook the C
// library's functions, and their hooks take locks of their own and call malloc.

namespace zipc::heap::kernel {

constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr int private_memory = MAP_PRIVATE | MAP_ANONYMOUS;

// By number, for older C libraries.
constexpr int advice_wipe_on_fork = 18;
constexpr int advice_keep_on_fork = 19;
constexpr int advice_populate_read = 22;
constexpr int advice_discard_locked = 24;
constexpr int advice_collapse = 25;
constexpr int advice_install_guard = 102;

// Null on failure.
inline std::byte* map(Bytes where, int protection, int flags, int file = -1,
                      std::size_t offset = 0) noexcept
{
    const long start = ::syscall(SYS_mmap, where.data, where.size, long{protection}, long{flags},
                                 long{file}, offset);
    return start == -1 ? nullptr : reinterpret_cast<std::byte*>(start);
}

inline bool replace_with_zeros(Bytes bytes) noexcept
{
    return map(bytes, read_write, private_memory | MAP_NORESERVE | MAP_FIXED) != nullptr;
}

inline void unmap(Bytes bytes) noexcept
{
    if (bytes.size != 0) {
        ::syscall(SYS_munmap, bytes.data, bytes.size);
    }
}

// Whether the limits on this process would allow that much more.
inline bool could_map(std::size_t size, int protection) noexcept
{
    std::byte* trial = map({nullptr, size}, protection, private_memory);
    unmap({trial, trial != nullptr ? size : 0});
    return trial != nullptr;
}

inline bool advise(Bytes bytes, int advice) noexcept
{
    return ::syscall(SYS_madvise, bytes.data, bytes.size, advice) == 0;
}

inline bool protect(Bytes bytes, int protection) noexcept
{
    return ::syscall(SYS_mprotect, bytes.data, bytes.size, protection) == 0;
}

inline int open_for_reading(const char* path) noexcept
{
    return static_cast<int>(::syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC));
}

inline void close(int file) noexcept
{
    ::syscall(SYS_close, file);
}

inline long read(int file, Bytes bytes) noexcept
{
    return TEMP_FAILURE_RETRY(::syscall(SYS_read, file, bytes.data, bytes.size));
}

inline bool read_all_at(int file, Bytes bytes, std::size_t offset) noexcept
{
    for (std::size_t done = 0; done < bytes.size;) {
        const long length = TEMP_FAILURE_RETRY(
            ::syscall(SYS_pread64, file, bytes.data + done, bytes.size - done, offset + done));
        if (length <= 0) {
            return false;
        }
        done += static_cast<std::size_t>(length);
    }
    return true;
}

// The heap's calls must leave the program's errno as they found it.
class ErrnoKeeper {
public:
    ErrnoKeeper() = default;
    ErrnoKeeper(const ErrnoKeeper&) = delete;
    ErrnoKeeper& operator=(const ErrnoKeeper&) = delete;
    ~ErrnoKeeper() { errno = callers_; }

private:
    const int callers_ = errno;
};

}  // namespace zipc::heap::kernel
