#include "cuda/export/exports.h"

#include "cuda/driver/time_limits.h"

namespace zipc::cuda {

Exports::Exports(LocalProcess& process, Contexts& contexts, Reaper& reaper, CudaIpc& cuda_ipc)
    : process_(process),
      contexts_(contexts),
      reaper_(reaper),
      cuda_ipc_(cuda_ipc),
      importers_(process),
      hook_([this](Range freed) {
          bool has_revoked = false;
          process_.table().for_each_watched(freed,
                                            [&](Slot& slot) { has_revoked |= slot.revoke(); });
          if (has_revoked) {
              see_revocations_through();
          }
      }),
      review_(reaper.add([this] { return review(); }))
{
}

Exports::~Exports()
{
    review_ = {};
    for (const auto& [id, listed] : by_id_) {
        listed->listing.revoke();
    }
    see_revocations_through();
}

void Exports::see_revocations_through() noexcept
{
    has_revoked_ = true;
    process_.announce_revocation();
    importers_.wait_for_revoked(process_.timeout() / 10);
}

std::optional<WindowTable::Listing> Exports::list(Range allocation)
{
    WindowTable& table = process_.table();
    auto listing = table.list_self_backed(allocation, table.reserve_id(), FileNumber::none);
    if (listing) {
        table.watch(listing->name());
    }
    return listing;
}

Result<std::shared_ptr<const Exports::Listed>> Exports::allocation_under(Range window)
{
    auto found = Allocation::under(window, contexts_);
    if (!found) {
        return found.error();
    }
    const bool is_legacy = found->kind() == AllocationKind::legacy;
    if (is_legacy && cuda_ipc_.is_in_use()) {
        if (const auto entered = contexts_.enter(found->device())) {
            cuda_ipc_.make_probe_allocation(*entered->context);
        }
    }
    const bool needs_review = !hook_.is_complete() || is_legacy;
    const Range range = found->range();
    const Place place{range.base, range.length};
    const std::lock_guard lock(mutex_);
    if (const auto known = by_place_.find(place);
        known != by_place_.end() && is_live(*known->second, range)) {
        return known->second;
    }
    forget_revoked();
    auto listing = list(range);
    if (!listing) {
        forget_unused();
        listing = list(range);
    }
    if (!listing) {
        return process_.table().full();
    }
    const PoolId pool = pool_id_of(*found);
    const auto listed =
        std::make_shared<const Listed>(Listed{std::move(*found), std::move(*listing), pool});
    const WindowId id = listed->listing.name().id;
    by_id_[id] = listed;
    by_place_[place] = listed;
    if (is_legacy) {
        legacy_by_context_[listed->allocation.context()].insert(id);
    }
    if (needs_review && !std::exchange(is_reviewing_, true)) {
        reaper_.wake();
    }
    return listed;
}

Result<WindowTable::Listing> Exports::list_window(WindowFacts facts)
{
    auto listing = process_.table().list(facts);
    if (!listing) {
        const std::lock_guard lock(mutex_);
        forget_unused();
        listing = process_.table().list(facts);
    }
    return listing ? Result(std::move(*listing)) : process_.table().full();
}

std::shared_ptr<const Exports::Listed> Exports::find(WindowId allocation)
{
    const std::lock_guard lock(mutex_);
    const auto found = by_id_.find(allocation);
    return found == by_id_.end() ? nullptr : found->second;
}

bool Exports::is_live(const Listed& listed, Range part)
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
    has_revoked_ = true;
    process_.announce_revocation();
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

Exports::Allocations::iterator Exports::forget(Allocations::iterator entry)
{
    const Allocation& allocation = entry->second->allocation;
    const auto place = by_place_.find({allocation.range().base, allocation.range().length});
    if (place != by_place_.end() && place->second == entry->second) {
        by_place_.erase(place);
    }
    const auto in_context = legacy_by_context_.find(allocation.context());
    if (in_context != legacy_by_context_.end() && in_context->second.erase(entry->first) != 0 &&
        in_context->second.empty()) {
        legacy_by_context_.erase(in_context);
    }
    return by_id_.erase(entry);
}

void Exports::forget_revoked()
{
    if (!has_revoked_.exchange(false)) {
        return;
    }
    for (auto entry = by_id_.begin(); entry != by_id_.end();) {
        entry = entry->second->listing.is_revoked() ? forget(entry) : std::next(entry);
    }
}

// Makes room in the table, at the price of peers' mappings of memory that no window lies in.
void Exports::forget_unused()
{
    constexpr long held_by_the_indexes = 2;
    for (auto entry = by_id_.begin(); entry != by_id_.end();) {
        entry = entry->second.use_count() <= held_by_the_indexes ? forget(entry) : std::next(entry);
    }
    process_.announce_revocation();
}

// Finds memory that went unseen by the hook, with at most 75 driver calls a second while none has.
bool Exports::review()
{
    const std::lock_guard lock(mutex_);
    if (const auto now = Clock::now(); now >= next_review_) {
        next_review_ = now + review_period;
        forget_revoked();
        review_next_context();
        if (++reviews_ % 2 == 0 && !by_id_.empty() && !hook_.is_complete()) {
            review_next_piece();
        }
    }
    is_reviewing_ = !legacy_by_context_.empty() || (!by_id_.empty() && !hook_.is_complete());
    return is_reviewing_;
}

// No hook sees a context end. All its legacy allocations go with it, so the oldest speaks for them.
void Exports::review_next_context()
{
    auto next = legacy_by_context_.upper_bound(last_reviewed_context_);
    next = next == legacy_by_context_.end() ? legacy_by_context_.begin() : next;
    if (next == legacy_by_context_.end()) {
        return;
    }
    last_reviewed_context_ = next->first;
    for (const WindowId id : next->second) {
        const Listed& oldest = *by_id_.at(id);
        if (is_live(oldest, oldest.allocation.range())) {
            break;
        }
    }
}

// This only lets peers give unused memory back in the end. Before a peer uses a mapping, it sends a
// ValidationRequest.
void Exports::review_next_piece()
{
    auto entry = by_id_.find(reviewed_allocation_);
    if (entry == by_id_.end() ||
        next_reviewed_piece_ >= entry->second->allocation.pieces().size()) {
        entry = by_id_.upper_bound(reviewed_allocation_);
        entry = entry == by_id_.end() ? by_id_.begin() : entry;
        reviewed_allocation_ = entry->first;
        next_reviewed_piece_ = 0;
    }
    is_live(*entry->second, entry->second->allocation.pieces()[next_reviewed_piece_++].range);
}

}  // namespace zipc::cuda
