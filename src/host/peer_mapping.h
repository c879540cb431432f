#pragma once

#include "rcache/imports.h"

#include <vector>

namespace zipc::host {

// A peer's allocation, or a window in its application's shared memory, mapped into this process.
class PeerMapping : public MappedAllocation {
public:
    static Result<PeerMapping> open(const RemoteWindow& window, Link::Timeout timeout);

    [[nodiscard]] std::byte* local(Address remote) const noexcept
    {
        return start_ + (remote - range().base);
    }

    // Fills the page tables for a range in bulk, once. Taking a fault per page instead would make
    // the first pass slower than the kernel path. False if touching the range might raise SIGBUS,
    // as a hole in a file on a full tmpfs does. Any thread may call it.
    [[nodiscard]] bool prepare(Range part) noexcept
    {
        const auto offset = static_cast<std::size_t>(local(part.base) - mapping_.data());
        const std::size_t end = divide_up(offset + part.length, chunk_size);
        for (std::size_t chunk = offset / chunk_size; chunk < end; ++chunk) {
            if (unlikely(!populated_[chunk].load(std::memory_order_relaxed))) {
                return populate_chunks(chunk, end);
            }
        }
        return true;
    }

private:
    static constexpr std::size_t chunk_size = 64 * KiB;  // What one fault on shared memory maps.

    static Result<PeerMapping> open_allocation(const RemoteWindow& window, Link::Timeout timeout);
    static Result<PeerMapping> open_users(const RemoteWindow& window, Link::Timeout timeout);

    PeerMapping(MappedAllocation allocation, Mapping mapping, std::size_t start)
        : MappedAllocation(std::move(allocation)),
          start_(mapping.data() + start),
          mapping_(std::move(mapping)),
          populated_(divide_up(mapping_.size(), chunk_size))
    {
    }
    bool populate_chunks(std::size_t first, std::size_t end) noexcept;

    std::byte* start_;
    Mapping mapping_;
    std::vector<std::atomic<bool>> populated_;
};

using Imports = zipc::Imports<GlobalWindowId, PeerMapping>;

}  // namespace zipc::host
