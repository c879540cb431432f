#include "host/mem/peer_mapping.h"

#include "base/limits.h"

namespace zipc::host {
namespace {

// Atomics are checked for alignment by their remote address, so the local one must match it.
bool keeps_alignment(Range remote, std::size_t start)
{
    return raw(remote.base) % page_size() == start % page_size();
}

// The label that the window's allocation has if it is a segment of the shared heap.
std::string heap_label_of(const RemoteWindow& window)
{
    return heap_segment_label(HeapSegmentId{raw(window.backing().window)}).data();
}

Error misplaced_memory()
{
    return failure(UCS_ERR_INVALID_PARAM,
                   "the owner described its memory wrongly; look for stray writes in it");
}

}  // namespace

std::optional<Result<PeerMapping>> PeerMapping::open_directly(const LocalProcess& process,
                                                              const RemoteWindow& window)
{
    const Peer& owner = *window.owner();
    const WindowId id = window.backing().window;
    const auto registered = owner.table().read(window.key().window);
    const auto allocation = registered && window.has_backing()
                                ? owner.table().read({registered->backing_slot, id})
                                : std::nullopt;
    if (!allocation) {
        return std::nullopt;
    }
    for (const std::string& label :
         {process.label("memory", owner.id(), raw(id)), heap_label_of(window)}) {
        const Descriptor file = open_peer_memfd(owner.rpc().pid(), allocation->file, label);
        if (file.valid() && has_label(file, label)) {
            return of_allocation(window, file, allocation->range, registered->backing_slot);
        }
    }
    return std::nullopt;
}

Result<PeerMapping> PeerMapping::from(const RemoteWindow& window,
                                      const Answer<MemoryRequest::Reply>& answer)
{
    return of_allocation(window, answer.files[0], answer.reply.range,
                         SlotIndex{static_cast<std::uint32_t>(answer.reply.slot)});
}

Result<PeerMapping> PeerMapping::of_allocation(const RemoteWindow& window, const Descriptor& file,
                                               Range range, SlotIndex slot)
{
    if (!keeps_alignment(range, 0)) {
        return misplaced_memory();
    }
    if (const Outcome spare = check_spare_address_space(range.length); !spare) {
        return spare.error();
    }
    auto mapping = Mapping::of_file(file, range.length, Access::read_write);
    if (!mapping) {
        return mapping.error();
    }
    const bool is_heap = has_label(file, heap_label_of(window));
    return PeerMapping({window, range, slot}, std::move(*mapping), 0,
                       is_heap ? PageTables::Holes::freed : PageTables::Holes::impossible);
}

Result<PeerMapping> PeerMapping::from(const RemoteWindow& window,
                                      const Answer<UserMappingRequest::Reply>& answer)
{
    const WindowName name = window.key().window;
    const auto& reply = answer.reply;
    if (const Outcome spare = check_spare_address_space(reply.range.length); !spare) {
        return spare.error();
    }
    auto region = map_shared_region(
        reply.place, answer.files.empty() ? nullptr : answer.files.data(), reply.range.length);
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
