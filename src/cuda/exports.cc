#include "cuda/exports.h"

#include "base/fallbacks.h"

namespace zipc::cuda {

Exports::Exports(Node& node, Contexts& contexts, Reaper& reaper)
    : node_(node),
      contexts_(contexts),
      reaper_(reaper),
      loans_(node.server()),
      review_(reaper.add_chore([this] { return review_allocations(); })),
      service_(node.server().serve<HandleRequest>(
          [this](const HandleRequest& request, Server::Call& call) { return lend(request, call); }))
{
    // Without the hook, the review alone finds what was freed, a little later.
    hooked_ = ucm_set_event_handler(UCM_EVENT_MEM_TYPE_FREE, 0, on_free, this) == UCS_OK;
}

Exports::~Exports()
{
    if (hooked_) {
        ucm_unset_event_handler(UCM_EVENT_MEM_TYPE_FREE, on_free, this);
    }
    service_ = {};
    review_ = {};
    for (const auto& [id, listed] : by_id_) {
        listed->listing.revoke();
    }
    see_revocations_through();
}

void Exports::see_revocations_through() noexcept
{
    node_.announce_revocation();
    loans_.wait_for_revoked(node_.timeout() / 10);
}

// This runs inside the application's cudaFree: no allocation, logging, driver call or blocking
// lock.
void Exports::on_free(ucm_event_type_t /*type*/, ucm_event_t* event, void* self) noexcept
{
    auto& exports = *static_cast<Exports*>(self);
    const Range freed{address_of(event->mem_type.address), event->mem_type.size};
    ++exports.frees_;
    if (!exports.stamp_.inherited() && exports.node_.table().revoke_allocations_in(freed)) {
        exports.see_revocations_through();
    }
}

Result<std::shared_ptr<const Exports::Listed>> Exports::allocation_under(Range window)
{
    auto found = Allocation::under(window, contexts_);
    if (!found) {
        return found.error();
    }
    // Only an exact match is reused, so that unmapping a piece revokes no window beside it.
    const Range range = found->range();
    const Place place{range.base, range.length};
    const std::lock_guard lock(mutex_);
    if (const auto known = by_place_.find(place);
        known != by_place_.end() && is_live(*known->second, range)) {
        return known->second;
    }
    auto listing = node_.table().list_self_backed(range);
    if (!listing) {
        return node_.table().full();
    }
    const PoolId pool = pool_id_of(*found);
    const auto listed =
        std::make_shared<const Listed>(Listed{std::move(*found), std::move(*listing), pool});
    if (by_id_.empty()) {
        reaper_.poke();
    }
    by_id_[listed->listing.name().id] = listed;
    by_place_[place] = listed;
    return listed;
}

bool Exports::is_live(const Listed& listed, Range part) const
{
    if (listed.listing.is_revoked()) {
        return false;
    }
    // If the driver cannot say, nothing is known to have been freed.
    const auto in_place = listed.allocation.is_in_place(part);
    if (!in_place || *in_place) {
        return true;
    }
    listed.listing.revoke();
    node_.announce_revocation();
    return false;
}

// A pool's handle can be given to another pool only once all of its allocations have gone.
PoolId Exports::pool_id_of(const Allocation& allocation)
{
    if (allocation.pool() == nullptr) {
        return PoolId::none;
    }
    for (auto entry = by_id_.rbegin(); entry != by_id_.rend(); ++entry) {
        const Listed& other = *entry->second;
        if (other.allocation.pool() == allocation.pool() &&
            is_live(other, other.allocation.range())) {
            return other.pool;
        }
    }
    return PoolId{++pools_seen_};
}

void Exports::warn_once(const Error& reason)
{
    const std::lock_guard lock(mutex_);
    if (warnings_.insert(reason.text).second) {
        const char* opening = reason.status == UCS_ERR_UNSUPPORTED
                                  ? "slower transports will carry "
                                  : "slower transports will carry some GPU memory: ";
        note_fallback(opening + reason.text);
    }
}

Outcome Exports::lend(const HandleRequest& request, Server::Call& call)
{
    std::unique_lock lock(mutex_);
    const auto found = by_id_.find(request.allocation);
    if (found == by_id_.end()) {
        return freed_memory();
    }
    const std::shared_ptr<const Listed> listed = found->second;
    lock.unlock();

    call.subscribe_to_notices();
    if (listed->pool == PoolId::none) {
        return send_handles(*listed, request.first_piece, call);
    }
    // The loan comes first, so that a free either sees it or is seen.
    loans_.add({listed, &listed->listing}, call.presence());
    Outcome sent = send_handles(*listed, request.first_piece, call);
    if (!sent) {
        loans_.take_back(request.allocation, call.presence());
    }
    return sent;
}

Outcome Exports::send_handles(const Listed& listed, std::size_t first_piece, Server::Call& call)
{
    const RelaxedCapture relaxed;
    const Range range = listed.allocation.range();
    if (!is_live(listed, first_piece == 0 ? range : Range{})) {
        return freed_memory();
    }
    HandleRequest::Reply reply{};
    std::vector<Descriptor> files;
    if (Outcome described = listed.allocation.describe(first_piece, contexts_, reply, files);
        !described) {
        return described;
    }
    reply.slot = listed.listing.name().slot;
    reply.pool = listed.pool;
    Attachments attachments;
    for (const Descriptor& file : files) {
        attachments.push_back(&file);
    }
    return call.answer(reply, attachments);
}

// Forgets what was freed. This is also how memory is found that went with its context. Each turn
// asks the driver about a bounded number of live pieces, and carries on from there the next time.
bool Exports::review_allocations()
{
    constexpr std::size_t pieces_per_turn = 1024;
    const std::lock_guard lock(mutex_);
    auto entry = by_id_.lower_bound(next_to_review_);
    for (std::size_t pieces = 0; entry != by_id_.end() && pieces < pieces_per_turn;) {
        const Range range = entry->second->allocation.range();
        if (is_live(*entry->second, range)) {
            pieces += entry++->second->allocation.piece_count();
            continue;
        }
        const auto place = by_place_.find({range.base, range.length});
        if (place != by_place_.end() && place->second == entry->second) {
            by_place_.erase(place);
        }
        entry = by_id_.erase(entry);
    }
    next_to_review_ = entry == by_id_.end() ? WindowId::none : entry->first;
    return !by_id_.empty();
}

}  // namespace zipc::cuda
