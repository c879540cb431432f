#pragma once

#include "base/fork.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <cstdint>
#include <utility>

namespace zipc {

// Owns a file descriptor. A forked child does not keep it. It is never a standard stream, or the
// output of an application that has closed one would land in shared memory.
class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int number) noexcept : number_(number)
    {
        if (valid() && number <= STDERR_FILENO) {
            number_ = ::fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
            ::close(number);
        }
        if (valid()) {
            close_in_children(number_);
        }
    }
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept
    {
        const Descriptor previous(std::move(*this));
        number_ = std::exchange(other.number_, -1);
        return *this;
    }
    ~Descriptor()
    {
        if (valid()) {
            forget_descriptor(number_);
            ::close(number_);
        }
    }

    [[nodiscard]] bool valid() const noexcept { return number_ >= 0; }
    [[nodiscard]] int get() const noexcept { return number_; }

private:
    int number_ = -1;
};

// Gives the calling thread a table of descriptors of its own: an empty one from Linux 5.9, and a
// copy before that. False if a seccomp filter forbids it, as Docker's does before 5.9.
[[nodiscard]] inline bool leave_shared_descriptors() noexcept
{
    constexpr long close_range = 436;      // On every architecture; older headers lack it.
    constexpr unsigned unshare_first = 2;  // CLOSE_RANGE_UNSHARE
    return ::syscall(close_range, 0, UINT32_MAX, unshare_first) == 0 || ::unshare(CLONE_FILES) == 0;
}

}  // namespace zipc
