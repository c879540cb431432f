#pragma once

#include "base/mapping.h"
#include "copy/pieces.h"

#include <sys/types.h>
#include <sys/uio.h>

#include <array>

namespace zipc {

// A page at a random address that holds this process's id. A pid may come to name another process
// between any check and the system call after it, so every call touches this page first: in
// another process that fails, before a byte has moved.
Result<Mapping> make_identity_page(ProcessId id);

// Another process's address space, reached through the kernel with no help from that process.
class ProcessMemory {
public:
    ProcessMemory(pid_t pid, Address identity_page, ProcessId id) noexcept
        : pid_(pid), identity_page_(identity_page), id_(id)
    {
    }

    // Proves that reading and writing are both allowed, and that the pid is the process meant.
    // Gives 0 or an errno. Nothing may be moved until it has succeeded once.
    [[nodiscard]] int probe() const noexcept;

    // Moves pieces in their order, many to a system call.
    class Gather {
    public:
        Gather(const ProcessMemory& memory, Direction direction) noexcept
            : memory_(memory), direction_(direction)
        {
        }

        void add(const Piece& piece) noexcept;

        // Gives 0, or the errno that stopped it, in which case some bytes may have moved.
        [[nodiscard]] int finish() noexcept;
        [[nodiscard]] unsigned calls() const noexcept { return calls_; }

    private:
        static constexpr std::size_t capacity = 256;  // These live on callers' stacks.

        const ProcessMemory& memory_;
        Direction direction_;
        int fault_ = 0;
        unsigned calls_ = 0;
        std::size_t count_ = 0;

        // The place before the first piece still to move is the identity page's.
        std::array<iovec, capacity + 1> here_;
        std::array<iovec, capacity + 1> there_;
    };

    [[nodiscard]] Error explain(int code, Range range) const;

private:
    pid_t pid_;
    Address identity_page_;
    ProcessId id_;
};

}  // namespace zipc
