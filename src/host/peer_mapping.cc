#include "host/peer_mapping.h"

#include "host/exports.h"

namespace zipc::host {

Result<PeerMapping> PeerMapping::open(const RemoteWindow& window, Link::Timeout timeout)
{
    const WindowId allocation = window.backing().window;
    const auto answer =
        window.owner()->link().call(MemoryRequest{allocation, window.key().range.base}, timeout);
    if (!answer) {
        return answer.error();
    }
    const auto [range, slot] = answer->reply;
    auto mapping = Mapping::of_file(answer->files[0], range.length, Access::read_write);
    if (!mapping) {
        return mapping.error();
    }
    return PeerMapping({window, range, SlotIndex{static_cast<std::uint32_t>(slot)}},
                       std::move(*mapping));
}

void PeerMapping::populate_chunks(std::size_t first, std::size_t end) noexcept
{
    // MADV_POPULATE_READ, by number for older C libraries. On shared memory it maps pages writable
    // too, many to a fault. A kernel before 5.14 refuses it, and ordinary faults do the work.
    constexpr int populate_read = 22;
    const std::size_t offset = first * chunk_size;
    ::madvise(mapping_.data() + offset, std::min(end * chunk_size, size()) - offset, populate_read);
    for (std::size_t chunk = first; chunk < end; ++chunk) {
        populated_[chunk].store(true, std::memory_order_relaxed);
    }
}

}  // namespace zipc::host
