#pragma once

#include "rcache/imports.h"

#include <vector>

namespace zipc::host {

// A peer's allocation, mapped into this process.
class PeerMapping : public MappedAllocation {
public:
    // Maps the allocation that backs the window.
    static Result<PeerMapping> open(const RemoteWindow& window, Link::Timeout timeout);

    [[nodiscard]] std::byte* local(Address remote) const noexcept
    {
        return mapping_.data() + (remote - range().base);
    }

    // Fills the page tables for a range in bulk, once. Taking a fault per page instead would make
    // the first pass slower than the kernel path. Any thread may call it.
    void populate(Range part) noexcept
    {
        const std::size_t offset = part.base - range().base;
        const std::size_t end = divide_up(offset + part.length, chunk_size);
        for (std::size_t chunk = offset / chunk_size; chunk < end; ++chunk) {
            if (unlikely(!populated_[chunk].load(std::memory_order_relaxed))) {
                populate_chunks(chunk, end);
                return;
            }
        }
    }

private:
    static constexpr std::size_t chunk_size = 256 * KiB;

    PeerMapping(MappedAllocation allocation, Mapping mapping)
        : MappedAllocation(std::move(allocation)),
          mapping_(std::move(mapping)),
          populated_(divide_up(size(), chunk_size))
    {
    }
    void populate_chunks(std::size_t first, std::size_t end) noexcept;

    Mapping mapping_;
    std::vector<std::atomic<bool>> populated_;
};

using Imports = zipc::Imports<GlobalWindowId, PeerMapping>;

}  // namespace zipc::host
