#pragma once

#include "base/bytes.h"
#include "base/ids.h"
#include "base/result.h"

#include <sys/types.h>

namespace zipc {

// Another process's address space, reached through the kernel with no help from that process.
class ProcessMemory {
public:
    // Proves that reading and writing are both allowed, and that the pid is the process meant, by
    // reading its id at `id_address` and writing it back.
    static Result<ProcessMemory> probe(pid_t pid, Address id_address, ProcessId expected);

    // Each gives 0, or the errno that stopped it, in which case some bytes may have moved.
    [[nodiscard]] int read(Bytes to, Address from) const noexcept;
    [[nodiscard]] int write(Address to, ConstBytes from) const noexcept;

    [[nodiscard]] Error explain(int code, Range range) const;

private:
    explicit ProcessMemory(pid_t pid) noexcept : pid_(pid) {}

    pid_t pid_;
};

}  // namespace zipc
