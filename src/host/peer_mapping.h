#pragma once

#include "host/page_tables.h"
#include "rcache/imports.h"

namespace zipc::host {

// A peer's allocation, or a window in its application's shared memory, mapped into this process.
class PeerMapping : public MappedAllocation {
public:
    static Result<PeerMapping> open(const RemoteWindow& window, Link::Timeout timeout);

    [[nodiscard]] std::byte* local(Address remote) const noexcept
    {
        return start_ + (remote - range().base);
    }

    // False if touching the range might raise SIGBUS. Any thread may call it.
    [[nodiscard]] bool prepare(Range part) noexcept
    {
        return page_tables_.fill({local(part.base), part.length});
    }

private:
    static Result<PeerMapping> open_allocation(const RemoteWindow& window, Link::Timeout timeout);
    static Result<PeerMapping> open_users(const RemoteWindow& window, Link::Timeout timeout);

    PeerMapping(MappedAllocation allocation, Mapping mapping, std::size_t start,
                PageTables::Holes holes)
        : MappedAllocation(std::move(allocation)),
          start_(mapping.data() + start),
          mapping_(std::move(mapping)),
          page_tables_({mapping_.data(), mapping_.size()}, holes)
    {
    }

    std::byte* start_;
    Mapping mapping_;
    PageTables page_tables_;
};

using Imports = zipc::Imports<GlobalWindowId, PeerMapping>;

}  // namespace zipc::host
