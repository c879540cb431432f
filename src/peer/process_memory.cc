#include "peer/process_memory.h"

#include <sys/uio.h>

#include <system_error>

namespace zipc {
namespace {

// One call moves at most 2 GiB, and stops short at a bad page; the next call then names the fault.
int move_all(decltype(::process_vm_readv)* move, pid_t pid, ConstBytes local,
             Address remote) noexcept
{
    for (std::size_t done = 0; done < local.size;) {
        const iovec here{const_cast<std::byte*>(local.data + done), local.size - done};
        const iovec there{reinterpret_cast<std::byte*>(raw(remote + done)), local.size - done};
        const ssize_t moved = move(pid, &here, 1, &there, 1, 0);
        if (moved <= 0) {
            return moved < 0 ? errno : EFAULT;
        }
        done += static_cast<std::size_t>(moved);
    }
    return 0;
}

}  // namespace

Result<ProcessMemory> ProcessMemory::probe(pid_t pid, Address id_address, ProcessId expected)
{
    if (pid == 0) {
        return failure(UCS_ERR_UNREACHABLE,
                       "the peer is in another PID namespace; let the containers share one");
    }
    const ProcessMemory memory(pid);
    ProcessId found = ProcessId::none;
    int code = memory.read({reinterpret_cast<std::byte*>(&found), sizeof(found)}, id_address);
    if (code == 0) {
        code = found == expected ? memory.write(id_address, bytes_of(found)) : ESRCH;
    }
    if (code != 0) {
        return Error{UCS_ERR_UNREACHABLE, memory.explain(code, {id_address, sizeof(found)}).text};
    }
    return memory;
}

int ProcessMemory::read(Bytes to, Address from) const noexcept
{
    return move_all(::process_vm_readv, pid_, {to.data, to.size}, from);
}

int ProcessMemory::write(Address to, ConstBytes from) const noexcept
{
    return move_all(::process_vm_writev, pid_, from, to);
}

Error ProcessMemory::explain(int code, Range range) const
{
    switch (code) {
    case EFAULT:
        return failure(UCS_ERR_INVALID_ADDR,
                       "%zu bytes at 0x%llx in pid %d, or the local buffer, are unmapped or "
                       "protected; keep both mapped until the transfer ends",
                       range.length, raw(range.base), pid_);
    case ESRCH:
        return failure(UCS_ERR_CONNECTION_RESET, "pid %d has exited", pid_);
    case EPERM:
    case EACCES:
    case ENOSYS:
        return failure(UCS_ERR_UNREACHABLE,
                       "the kernel forbids access to the memory of pid %d (%s); allow "
                       "process_vm_readv and process_vm_writev in Yama and seccomp, or let UCX "
                       "allocate the memory",
                       pid_, std::generic_category().message(code).c_str());
    default:
        return system_failure("copy through the kernel", code);
    }
}

}  // namespace zipc
