#include "host/user_mappings.h"

#include "base/fallbacks.h"

namespace zipc::host {

UserMappings::UserMappings(Node& node)
    : node_(node),
      slots_(new std::array<std::atomic<Slot*>,
                            max_mappable>),  // NOLINT: untouched, it takes no memory.
      inquiries_(node.server().serve<UserMappingInquiry>(
          [this](const UserMappingInquiry& inquiry, Server::Call&) {
              if (const auto facts = node_.table().read(inquiry.window)) {
                  static_cast<void>(examine(inquiry.window, facts->range));
              }
              return Done{};
          })),
      requests_(node.server().serve<UserMappingRequest>(
          [this](const UserMappingRequest& request, Server::Call& call) {
              return lend(request.window, call);
          }))
{
    // Without the hook, peers keep the old pages of an unmapped window, as a network card would.
    hooked_ = ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, on_unmap, this) == UCS_OK;
}

UserMappings::~UserMappings()
{
    if (hooked_) {
        ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, on_unmap, this);
    }
}

// This runs inside the application's munmap and free: no allocation, logging or lock. It also runs
// for calls that fail or unmap nothing, so the window stays, and peers go back to copies.
void UserMappings::on_unmap(ucm_event_type_t /*type*/, ucm_event_t* event, void* self) noexcept
{
    const auto& mappings = *static_cast<UserMappings*>(self);
    if (mappings.stamp_.inherited()) {
        return;
    }
    const Range unmapped{address_of(event->vm_unmapped.address), event->vm_unmapped.size};
    const int callers_errno = errno;
    for (const auto& entry :
         Span<std::atomic<Slot*>>{mappings.slots_->data(), mappings.slots_used_}) {
        Slot& slot = *entry;
        if (slot.is(Sharing::mappable) && unmapped.overlaps({slot.base, slot.length}) &&
            slot.demote()) {
            mappings.node_.announce_revocation();
        }
    }
    errno = callers_errno;
}

Result<SharedRegion> UserMappings::examine(WindowName window, Range range)
{
    auto region = find_shared_region(range);
    if (!region && !region.error().text.empty()) {
        note_fallback(region.error().text, UCS_LOG_LEVEL_DIAG);
    }
    Slot* slot =
        node_.table().note_sharing(window, region ? Sharing::mappable : Sharing::unmappable);
    if (slot == nullptr) {
        return quiet_failure(UCS_ERR_UNREACHABLE);
    }
    if (!region || !keep_an_eye_on(*slot)) {
        slot->demote();
    }
    return slot->is(Sharing::mappable) ? std::move(region) : quiet_failure(UCS_ERR_UNREACHABLE);
}

bool UserMappings::keep_an_eye_on(Slot& slot) noexcept
{
    const Span<std::atomic<Slot*>> used{slots_->data(), slots_used_};
    if (std::find(used.begin(), used.end(), &slot) != used.end()) {
        return true;
    }
    auto* place = std::find_if(used.begin(), used.end(), [](const Slot* other) {
        return other->id == WindowId::none || !other->is(Sharing::mappable);
    });
    if (place == slots_->data() + max_mappable) {
        return false;
    }
    *place = &slot;
    slots_used_ += place == used.end() ? 1 : 0;
    return true;
}

Outcome UserMappings::lend(WindowName window, Server::Call& call)
{
    const auto facts = node_.table().read(window);
    if (!facts) {
        return freed_memory();
    }
    const auto region = examine(window, facts->range);
    if (!region) {
        return failure(UCS_ERR_UNREACHABLE, "that window is not in shared memory");
    }
    call.subscribe_to_notices();
    const Attachments files = region->file.valid() ? Attachments{&region->file} : Attachments{};
    return call.answer(UserMappingRequest::Reply{files.size(), facts->range, region->place}, files);
}

}  // namespace zipc::host
