#pragma once

#include "host/mem/exports.h"
#include "host/mem/page_tables.h"
#include "rcache/imports.h"

namespace zipc::host {

// A peer's allocation, or a window in its application's shared memory, mapped into this process.
class PeerMapping : public MappedAllocation {
public:
    // Maps the window's allocation through /proc. Gives nothing if its owner has to be asked.
    static std::optional<Result<PeerMapping>> open_directly(const LocalProcess& process,
                                                            const RemoteWindow& window);

    static Result<PeerMapping> from(const RemoteWindow& window,
                                    const Answer<MemoryRequest::Reply>& answer);
    static Result<PeerMapping> from(const RemoteWindow& window,
                                    const Answer<UserMappingRequest::Reply>& answer);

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
    static Result<PeerMapping> of_allocation(const RemoteWindow& window, const Descriptor& file,
                                             Range range, SlotIndex slot);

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
