#include "peer/process_memory.h"

#include <system_error>

namespace zipc {
namespace {

void advance(iovec& piece, std::size_t bytes) noexcept
{
    piece.iov_base = static_cast<std::byte*>(piece.iov_base) + bytes;
    piece.iov_len -= bytes;
}

}  // namespace

Result<Mapping> make_identity_page(ProcessId id)
{
    // Between the heaps at the bottom and the programs and libraries at the top.
    constexpr std::uint64_t lowest = std::uint64_t{16} << 40U;
    constexpr std::uint64_t span = std::uint64_t{64} << 40U;
    auto page = Mapping::of_page_near(Address{round_up(lowest + raw(id) % span, page_size())});
    if (page) {
        page->as<ProcessId>() = id;
    }
    return page;
}

int ProcessMemory::probe() const noexcept
{
    ProcessId found = ProcessId::none;
    const auto move = [&](Direction direction) {
        Gather gather(*this, direction);
        gather.add({{reinterpret_cast<std::byte*>(&found), sizeof(found)}, identity_page_});
        return gather.finish();
    };
    const int code = pid_ == 0 ? ESRCH : move(Direction::get);
    return code != 0 ? code : found == id_ ? move(Direction::put) : ESRCH;
}

void ProcessMemory::Gather::add(const Piece& piece) noexcept
{
    if (count_ == capacity) {
        fault_ = finish();
    }
    here_[++count_] = {piece.here.data, piece.here.size};
    there_[count_] = {reinterpret_cast<std::byte*>(raw(piece.there)), piece.here.size};
}

// One call moves at most 2 GiB, and stops short at a bad page; the next call then names the fault.
int ProcessMemory::Gather::finish() noexcept
{
    const auto system_call =
        direction_ == Direction::put ? ::process_vm_writev : ::process_vm_readv;
    const std::size_t end = std::exchange(count_, 0) + 1;
    ProcessId id = memory_.id_;
    for (std::size_t next = 1; next < end && fault_ == 0; ++calls_) {
        const std::size_t first = next - 1;
        here_[first] = {&id, sizeof(id)};
        there_[first] = {reinterpret_cast<std::byte*>(raw(memory_.identity_page_)), sizeof(id)};
        const ssize_t moved =
            system_call(memory_.pid_, &here_[first], end - first, &there_[first], end - first, 0);
        if (moved <= static_cast<ssize_t>(sizeof(id))) {
            fault_ = moved < 0 ? errno : EFAULT;
            continue;
        }
        auto left = static_cast<std::size_t>(moved) - sizeof(id);
        for (; next < end && left >= here_[next].iov_len; ++next) {
            left -= here_[next].iov_len;
        }
        if (left != 0) {
            advance(here_[next], left);
            advance(there_[next], left);
        }
    }
    return fault_;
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
        return pid_ == 0
                   ? failure(UCS_ERR_UNREACHABLE,
                             "the peer is in another PID namespace; let the containers share one")
                   : failure(UCS_ERR_CONNECTION_RESET, "pid %d has exited", pid_);
    case EPERM:
    case EACCES:
    case ENOSYS:
        return failure(UCS_ERR_UNREACHABLE,
                       "the kernel forbids access to the memory of pid %d (%s); allow "
                       "process_vm_readv and process_vm_writev in Yama and seccomp, keep the "
                       "process dumpable, or let UCX allocate the memory",
                       pid_, std::generic_category().message(code).c_str());
    default:
        return system_failure("copy through the kernel", code);
    }
}

}  // namespace zipc
