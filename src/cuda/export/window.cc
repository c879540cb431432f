#include "cuda/export/window.h"

namespace zipc::cuda {

Result<Residence> residence_of(Range buffer)
{
    const auto facts = inspect(buffer.base);
    if (!facts) {
        return facts.error();
    }
    if (facts->kind == PointerFacts::Kind::unknown) {
        return failure(
            UCS_ERR_INVALID_ADDR,
            "the local buffer at 0x%llx is not GPU memory; use the zipc transport for it",
            raw(buffer.base));
    }
    Range range = facts->is_virtual() ? granules_under({buffer.base, 1}) : facts->range;
    while (facts->is_virtual() && !range.contains(buffer)) {
        const auto next = inspect(range.end());
        if (!next) {
            return next.error();
        }
        if (!next->is_virtual()) {
            break;
        }
        range.length += granule;
    }
    return Residence{facts->device, facts->context, range, facts->is_virtual(), facts->is_on_host};
}

Range Window::bounds(bool is_virtual) const noexcept
{
    return is_virtual ? Range{range_.base, ~raw(range_.base)} : range_;
}

Range Window::buffer_for(std::optional<Range> wanted) const
{
    if (!wanted || range_.contains(*wanted)) {
        return wanted.value_or(range_);
    }
    const auto facts = inspect(std::max(wanted->base, range_.base));
    return narrowed(bounds(facts && facts->is_virtual()), wanted);
}

Key Window::key(std::optional<Range> wanted)
{
    LocalProcess& process = exports_.process();
    const Range buffer = buffer_for(wanted);
    const std::lock_guard lock(mutex_);
    const auto extent = extent_over(buffer);
    if (!extent) {
        const std::string line = (extent.error().status == UCS_ERR_UNSUPPORTED
                                      ? "slower transports will carry "
                                      : "slower transports will carry some GPU memory: ") +
                                 extent.error().text;
        process.explain_fallback(line);
        return {MemoryKind::cuda, process.id(), {}, range_};
    }
    const auto& [range, under, listing] = **extent;
    return {MemoryKind::cuda, process.id(), listing.name(), narrowed(range, buffer),
            under != nullptr ? under->allocation.memory_class() : MemoryClass{}};
}

Result<const Window::Extent*> Window::extent_over(Range buffer)
{
    if (const Extent* known = known_extent_over(buffer)) {
        return known;
    }
    std::shared_ptr<const Exports::Listed> under;
    Range whole{range_.base, 0};
    if (buffer.length != 0) {
        auto found = exports_.allocation_under(buffer);
        if (!found) {
            return found.error();
        }
        under = std::move(*found);
        whole = under->allocation.range();
    }
    const Exports::Place place{whole.base, whole.length};
    if (const auto known = extents_.find(place);
        known != extents_.end() && known->second.allocation == under) {
        return &known->second;
    }
    const Range range = narrowed(bounds(under != nullptr && under->allocation.is_virtual()), whole);
    auto listing =
        exports_.list_window({range, under != nullptr ? under->listing.name().id : WindowId::none});
    if (!listing) {
        return listing.error();
    }
    return &extents_.insert_or_assign(place, Extent{range, std::move(under), std::move(*listing)})
                .first->second;
}

// Looks among the allocations that begin nearest below the buffer. A miss only costs driver calls.
const Window::Extent* Window::known_extent_over(Range buffer)
{
    const auto end = extents_.upper_bound({buffer.base, SIZE_MAX});
    if (end == extents_.begin()) {
        return nullptr;
    }
    const Address base = std::prev(end)->first.first;
    const auto shortest = extents_.lower_bound({base, buffer.end() - base});
    if (shortest == extents_.end() || shortest->second.allocation == nullptr) {
        return nullptr;
    }
    // UCP keeps a registration when its memory goes with a context, and hands it out again for
    // whatever is allocated there next.
    const Exports::Listed& under = *shortest->second.allocation;
    if (!under.allocation.is_exactly_under(buffer)) {
        return nullptr;
    }
    if (exports_.is_live(under, buffer)) {
        return &shortest->second;
    }
    extents_.erase(shortest);
    residences_.clear();
    return nullptr;
}

Result<Residence> Window::residence(Range buffer)
{
    FreeHook& hook = exports_.hook();
    const std::lock_guard lock(mutex_);
    if (const std::uint64_t frees = hook.frees(); std::exchange(frees_, frees) != frees) {
        residences_.clear();
    }
    // Without the hook, only the registration vouches that memory is still mapped.
    if (const auto after = residences_.upper_bound(buffer.base);
        after != residences_.begin() && std::prev(after)->second.range.contains(buffer) &&
        (range_.contains(buffer) || hook.is_complete())) {
        return std::prev(after)->second;
    }
    auto found = residence_of(buffer);
    if (found) {
        found->range = narrowed(bounds(found->is_virtual), found->range);
        remember(*found);
    }
    return found;
}

// Runs of virtual memory that touch become one, so that a pool of many pieces is one entry.
void Window::remember(Residence residence)
{
    Range& range = residence.range;
    auto next = residences_.lower_bound(range.base);
    next = next == residences_.begin() ? next : std::prev(next);
    while (next != residences_.end() && next->first <= range.end()) {
        const Residence& other = next->second;
        const bool joins =
            residence.is_virtual && other.is_virtual && other.device == residence.device &&
            other.is_on_host == residence.is_on_host && other.range.end() >= range.base;
        if (joins) {
            const Address base = std::min(range.base, other.range.base);
            range = {base, std::max(range.end(), other.range.end()) - base};
        }
        next = joins || other.range.overlaps(range) ? residences_.erase(next) : std::next(next);
    }
    if (range.length != 0) {
        residences_.insert_or_assign(range.base, residence);
    }
}

}  // namespace zipc::cuda
