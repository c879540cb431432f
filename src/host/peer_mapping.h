#pragma once

#include "window/remote_window.h"

#include <vector>

namespace zipc::host {

// A peer's allocation, mapped into this process.
class PeerMapping {
public:
    // Maps the allocation that backs the window.
    static Result<PeerMapping> open(const RemoteWindow& window, Link::Timeout timeout);

    [[nodiscard]] std::size_t size() const noexcept { return mapping_.size(); }
    [[nodiscard]] bool covers(Range range) const noexcept
    {
        return Range{base_, size()}.contains(range);
    }
    [[nodiscard]] bool is_outdated() const noexcept { return !owner_->still_offers(name_); }

    [[nodiscard]] std::byte* local(Address remote) const noexcept
    {
        return mapping_.data() + (remote - base_);
    }

    // Fills the page tables for a range in bulk, once. Taking a fault per page instead would make
    // the first pass slower than the kernel path. Any thread may call it.
    void populate(Range range) noexcept
    {
        const std::size_t offset = range.base - base_;
        const std::size_t end = divide_up(offset + range.length, chunk_size);
        for (std::size_t chunk = offset / chunk_size; chunk < end; ++chunk) {
            if (unlikely(!populated_[chunk].load(std::memory_order_relaxed))) {
                populate_chunks(chunk, end);
                return;
            }
        }
    }

private:
    static constexpr std::size_t chunk_size = 256 * KiB;

    PeerMapping(Mapping mapping, Address base, std::shared_ptr<Owner> owner, WindowName name)
        : mapping_(std::move(mapping)),
          base_(base),
          populated_(divide_up(mapping_.size(), chunk_size)),
          owner_(std::move(owner)),
          name_(name)
    {
    }
    void populate_chunks(std::size_t first, std::size_t end) noexcept;

    Mapping mapping_;
    Address base_;
    std::vector<std::atomic<bool>> populated_;
    std::shared_ptr<Owner> owner_;
    WindowName name_;
};

}  // namespace zipc::host
