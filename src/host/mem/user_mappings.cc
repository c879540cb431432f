#include "host/mem/user_mappings.h"

#include "base/fallbacks.h"

namespace zipc::host {

UserMappings::UserMappings(LocalProcess& process, const MemoryMap& map)
    : process_(process),
      map_(map),
      inquiries_(process.server().serve<UserMappingInquiry>(
          [this](const UserMappingInquiry& inquiry, RpcServer::Call&) {
              if (const auto facts = process_.table().read(inquiry.window)) {
                  static_cast<void>(examine(inquiry.window, facts->range));
              }
              return Done{};
          })),
      requests_(process.server().serve<UserMappingRequest>(
          [this](const UserMappingRequest& request, RpcServer::Call& call) {
              return share(request.window, call);
          }))
{
    // Where the hook misses an unmapping, keys that were packed earlier keep the old pages, as on a
    // network card. Later keys do not depend on it.
    hooked_ = ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, on_unmap, this) == UCS_OK;
}

UserMappings::~UserMappings()
{
    if (hooked_) {
        ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, on_unmap, this);
    }
}

// This runs inside the application's munmap and free: no allocation or logging. It also runs
// for calls that fail or unmap nothing, so the window stays, and peers go back to copies.
void UserMappings::on_unmap(ucm_event_type_t /*type*/, ucm_event_t* event, void* self) noexcept
{
    const auto& mappings = *static_cast<UserMappings*>(self);
    if (mappings.stamp_.inherited()) {
        return;
    }
    const Range unmapped{address_of(event->vm_unmapped.address), event->vm_unmapped.size};
    const int callers_errno = errno;
    mappings.process_.table().for_each_watched(unmapped,
                                               [&](Slot& slot) { mappings.demote(slot); });
    errno = callers_errno;
}

void UserMappings::demote(Slot& slot) const noexcept
{
    if (slot.demote()) {
        process_.announce_revocation();
    }
}

// UCP reuses a registration for as long as it has seen no unmapping, so it may mean other memory.
bool UserMappings::may_be_mapped(WindowName window, std::size_t length)
{
    // A slow proof is worth its time for a long transfer, and for the few keys of an MPI window.
    constexpr std::size_t worth_a_slow_proof = 8 * MiB;
    constexpr unsigned slow_proofs_for_any_length = 16;
    Slot* slot = process_.table().find(window);
    if (slot == nullptr || !slot->is(Sharing::mappable)) {
        return true;  // No peer has a mapping, and share() proves any that is made.
    }
    std::unique_lock lock(findings_mutex_);
    Finding& finding = findings_[slot];
    if (!map_.is_quick() && length < worth_a_slow_proof) {
        if (finding.proofs == slow_proofs_for_any_length) {
            return false;
        }
        ++finding.proofs;
    }
    const FilePosition expected = finding.start;
    lock.unlock();
    const auto file = map_.file_under({slot->base, slot->length});
    if (file && file->start == expected) {
        return true;
    }
    if (file || file.error().status == UCS_ERR_UNREACHABLE) {
        demote(*slot);
    }
    return false;
}

Result<SharedRegion> UserMappings::examine(WindowName window, Range range)
{
    auto region = find_shared_region(map_, range);
    if (!region && !region.error().text.empty()) {
        note_fallback(region.error().text, UCS_LOG_LEVEL_DIAG);
    }
    Slot* slot = process_.table().find(window);
    if (slot == nullptr || (!region && region.error().status != UCS_ERR_UNREACHABLE)) {
        return slot == nullptr ? freed_memory() : region.error();
    }
    bool is_as_found = false;
    if (region) {
        const std::lock_guard lock(findings_mutex_);
        if (slot->is(Sharing::unknown)) {
            findings_[slot] = {region->start};
        }
        is_as_found = findings_[slot].start == region->start;
    }
    if (region) {
        process_.table().watch(window);
    }
    ZIPC_DEBUG("%zu registered bytes at 0x%llx are %s memory", range.length, raw(range.base),
               region ? "shared" : "private");
    if (process_.table().note_sharing(window, region ? Sharing::mappable : Sharing::unmappable) ==
        nullptr) {
        return freed_memory();
    }
    if (!is_as_found) {
        demote(*slot);
    }
    return slot->is(Sharing::mappable)
               ? std::move(region)
               : failure(UCS_ERR_UNREACHABLE, "that window is not in shared memory");
}

Outcome UserMappings::share(WindowName window, RpcServer::Call& call)
{
    const auto facts = process_.table().read(window);
    if (!facts) {
        return freed_memory();
    }
    // A key that is packed before the finding is published gets no proof. So the region that is
    // shared comes from a look after that.
    const Slot* slot = process_.table().find(window);
    const bool is_new = slot != nullptr && slot->is(Sharing::unknown);
    auto region = examine(window, facts->range);
    if (region && is_new) {
        region = examine(window, facts->range);
    }
    if (!region) {
        return region.error();
    }
    const Attachments files = region->file.valid() ? Attachments{&region->file} : Attachments{};
    return call.answer(UserMappingRequest::Reply{files.size(), facts->range, region->place}, files);
}

}  // namespace zipc::host
