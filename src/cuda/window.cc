#include "cuda/window.h"

namespace zipc::cuda {

Result<Residence> residence_of(Address buffer)
{
    const auto facts = inspect(buffer);
    if (!facts) {
        return facts.error();
    }
    if (!facts->is_device_memory && !facts->is_managed) {
        return failure(
            UCS_ERR_INVALID_ADDR,
            "the local buffer at 0x%llx is not GPU memory; use the zipc transport for it",
            raw(buffer));
    }
    return Residence{facts->device, facts->context, facts->range, facts->is_virtual()};
}

Key Window::key(std::optional<Range> wanted)
{
    const std::lock_guard lock(mutex_);
    auto extent = extent_over(range_, narrowed(range_, wanted));
    const Exports::Listed* under = extent ? (*extent)->allocation.get() : nullptr;
    if (under != nullptr && under->allocation.is_virtual() && wanted &&
        wanted->end() > range_.end() && under->allocation.range().end() == range_.end()) {
        extent = extent_over({range_.base, wanted->end() - range_.base}, *wanted);
    }
    if (!extent) {
        exports_.warn_once(extent.error());
        return {MemoryKind::cuda, exports_.node().id(), {}, range_};
    }
    return {MemoryKind::cuda, exports_.node().id(), (*extent)->listing.name(),
            narrowed((*extent)->range, wanted)};
}

Result<const Window::Extent*> Window::extent_over(Range range, Range packed)
{
    for (auto extent = extents_.begin(); extent != extents_.end();) {
        const Exports::Listed* under = extent->allocation.get();
        // UCP keeps a registration when its memory goes with a context, and hands it out again for
        // whatever is allocated there next.
        if (under != nullptr && !exports_.is_live(*under, packed)) {
            extent = extents_.erase(extent);
            residence_.reset();
        } else if (range.length == range_.length ? extent->range.length <= range.length
                                                 : extent->range.contains(range)) {
            return &*extent;
        } else {
            ++extent;
        }
    }
    std::shared_ptr<const Exports::Listed> under;
    if (range.length != 0) {
        auto found = exports_.allocation_under(range);
        if (!found) {
            return found.error();
        }
        under = std::move(*found);
        range = narrowed(range, under->allocation.range());
    }
    WindowTable& table = exports_.node().table();
    auto listing =
        table.list({range, under != nullptr ? under->listing.name().id : WindowId::none});
    if (!listing) {
        return table.full();
    }
    return &extents_.emplace_back(Extent{range, std::move(under), std::move(*listing)});
}

Result<Residence> Window::residence(Range buffer)
{
    const std::lock_guard lock(mutex_);
    if (!residence_) {
        auto found = residence_of(range_.base);
        if (!found) {
            return found;
        }
        // Virtual memory may run on into the next reservation; an allocation ends where it ends.
        found->range = found->is_virtual ? range_ : narrowed(range_, found->range);
        residence_ = *found;
    }
    Range& known = residence_->range;
    if (residence_->is_virtual && known.overlaps(buffer) && buffer.end() > known.end()) {
        const auto last = inspect(buffer.base + (buffer.length - 1));
        if (last && last->is_virtual()) {
            known.length = buffer.end() - known.base;
        }
    }
    return *residence_;
}

}  // namespace zipc::cuda
