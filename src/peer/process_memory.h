#pragma once

#include "base/result.h"
#include "copy/pieces.h"

#include <sys/types.h>
#include <sys/uio.h>

#include <array>

namespace zipc {

// Another process's address space, reached through the kernel with no help from that process.
class ProcessMemory {
public:
    // Proves that reading and writing are both allowed, and that the pid is the process meant, by
    // reading its id at `id_address` and writing it back.
    static Result<ProcessMemory> probe(pid_t pid, Address id_address, ProcessId expected);

    // Moves pieces in their order, many to a system call.
    class Gather {
    public:
        Gather(const ProcessMemory& memory, Direction direction) noexcept
            : pid_(memory.pid_), direction_(direction)
        {
        }

        void add(const Piece& piece) noexcept;

        // Gives 0, or the errno that stopped it, in which case some bytes may have moved.
        [[nodiscard]] int finish() noexcept;
        [[nodiscard]] unsigned calls() const noexcept { return calls_; }

    private:
        static constexpr std::size_t capacity = 256;  // These live on callers' stacks.

        pid_t pid_;
        Direction direction_;
        int fault_ = 0;
        unsigned calls_ = 0;
        std::size_t count_ = 0;
        std::array<iovec, capacity> here_;
        std::array<iovec, capacity> there_;
    };

    [[nodiscard]] Error explain(int code, Range range) const;

private:
    explicit ProcessMemory(pid_t pid) noexcept : pid_(pid) {}

    pid_t pid_;
};

}  // namespace zipc
