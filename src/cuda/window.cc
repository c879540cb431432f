#include "cuda/window.h"

namespace zipc::cuda {
namespace {

constexpr std::size_t smallest_piece = 2 * MiB;

}  // namespace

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
    auto extent = extent_over(std::nullopt, narrowed(range_, wanted));
    const Exports::Listed* under = extent ? (*extent)->allocation.get() : nullptr;
    if (under != nullptr && under->allocation.is_virtual() && wanted &&
        wanted->end() > range_.end() && under->allocation.range().end() == range_.end()) {
        extent = extent_over(Range{range_.base, wanted->end() - range_.base}, *wanted);
    }
    if (!extent) {
        exports_.warn_once(extent.error());
        return {MemoryKind::cuda, exports_.node().id(), {}, range_};
    }
    return {MemoryKind::cuda, exports_.node().id(), (*extent)->listing.name(),
            narrowed((*extent)->range, wanted)};
}

Result<const Window::Extent*> Window::extent_over(std::optional<Range> stretched, Range packed)
{
    for (auto extent = extents_.begin(); extent != extents_.end();) {
        const Exports::Listed* under = extent->allocation.get();
        // UCP keeps a registration when its memory goes with a context, and hands it out again for
        // whatever is allocated there next.
        if (under != nullptr && !exports_.is_live(*under, packed)) {
            extent = extents_.erase(extent);
            residence_.reset();
        } else if (stretched ? extent->range.contains(*stretched) : !extent->is_stretched) {
            return &*extent;
        } else {
            ++extent;
        }
    }
    Range range = stretched.value_or(range_);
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
    return &extents_.emplace_back(
        Extent{range, stretched.has_value(), std::move(under), std::move(*listing)});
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
    // As in key(): only a registration that ends with a piece can have been cut short by UCP.
    if (residence_->is_virtual && raw(range_.end()) % smallest_piece == 0 &&
        !range_.contains(buffer)) {
        stretch_over(buffer);
    }
    return *residence_;
}

// Only over memory that is mapped, and only until something is next unmapped.
void Window::stretch_over(Range buffer)
{
    Range& known = residence_->range;
    if (const std::uint64_t frees = exports_.frees();
        std::exchange(frees_at_stretch_, frees) != frees || !exports_.counts_every_free()) {
        known = range_;
    }
    while (known.overlaps(buffer) && known.end() < buffer.end()) {
        const auto next = inspect(known.end());
        if (!next || !next->is_virtual()) {
            return;
        }
        known.length += smallest_piece;
    }
}

}  // namespace zipc::cuda
