#include "host/peer_mapping.h"

#include "base/limits.h"
#include "host/exports.h"
#include "host/user_mappings.h"

namespace zipc::host {
namespace {

// Atomics are checked for alignment by their remote address, so the local one must match it.
bool keeps_alignment(Range remote, std::size_t start)
{
    return raw(remote.base) % page_size() == start % page_size();
}

Error misplaced_memory()
{
    return failure(UCS_ERR_INVALID_PARAM,
                   "the owner described its memory wrongly; look for stray writes in it");
}

}  // namespace

Result<PeerMapping> PeerMapping::open(const RemoteWindow& window, Link::Timeout timeout)
{
    return window.has_backing() ? open_allocation(window, timeout) : open_users(window, timeout);
}

Result<PeerMapping> PeerMapping::open_allocation(const RemoteWindow& window, Link::Timeout timeout)
{
    const WindowId allocation = window.backing().window;
    const auto answer =
        window.owner()->link().call(MemoryRequest{allocation, window.key().range.base}, timeout);
    if (!answer) {
        return answer.error();
    }
    const auto [range, slot] = answer->reply;
    if (!keeps_alignment(range, 0)) {
        return misplaced_memory();
    }
    if (const Outcome spare = check_spare_address_space(range.length); !spare) {
        return spare.error();
    }
    auto mapping = Mapping::of_file(answer->files[0], range.length, Access::read_write);
    if (!mapping) {
        return mapping.error();
    }
    return PeerMapping({window, range, SlotIndex{static_cast<std::uint32_t>(slot)}},
                       std::move(*mapping), 0, PageTables::Holes::impossible);
}

Result<PeerMapping> PeerMapping::open_users(const RemoteWindow& window, Link::Timeout timeout)
{
    const WindowName name = window.key().window;
    const auto answer = window.owner()->link().call(UserMappingRequest{name}, timeout);
    if (!answer) {
        return answer.error();
    }
    const auto& reply = answer->reply;
    if (const Outcome spare = check_spare_address_space(reply.range.length); !spare) {
        return spare.error();
    }
    auto region = map_shared_region(
        reply.place, answer->files.empty() ? nullptr : answer->files.data(), reply.range.length);
    if (!region) {
        return region.error();
    }
    if (!keeps_alignment(reply.range, region->start)) {
        return misplaced_memory();
    }
    return PeerMapping({window, reply.range, name.slot}, std::move(region->mapping), region->start,
                       PageTables::Holes::possible);
}

}  // namespace zipc::host
