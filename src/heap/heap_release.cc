// Giving freed memory back to the system.

#include "heap/heap.h"
#include "heap/kernel.h"

#include <utility>

namespace zipc::heap {
namespace {

// Locked pages cannot be removed.
bool remove_pages(Bytes bytes) noexcept
{
    const auto remove = [&] { return ::madvise(bytes.data, bytes.size, MADV_REMOVE) == 0; };
    return remove() || (::munlock(bytes.data, bytes.size) == 0 && remove());
}

}  // namespace

void Heap::release(Block block) noexcept
{
    Segment& segment = *block.segment;
    count_shared(segment, block.pages, -1);
    if (segment.altered.any(block.pages)) {
        restore_mapping(block);
    } else {
        segment.give_back(block.pages, Segment::Contents::dirty);
    }
    if (segment.is_closed()) {
        shrink_closed(segment, block.pages.outer(pages_per_huge_page()));
    }
    shrink_newly_closed();
    if (const std::size_t limit = retention_.limit(usage_.shared_bytes); dirty_bytes() > limit) {
        purge_down_to(limit - limit / 4);
    }
}

// glibc unmaps a large block when it is freed, so programs need not undo what they did to it.
void Heap::restore_mapping(Block block) noexcept
{
    auto& [segment, pages] = block;
    const Bytes bytes = segment->bytes_of(pages);
    segment->for_each_shared(pages, [&block](Pages shared) {
        kernel::protect(block.segment->bytes_of(shared), kernel::read_write);
        kernel::advise(block.segment->bytes_of(shared), MADV_REMOVE);
    });
    segment->mark_unshared(pages);
    {
        const Unlock unlock(mutex_);
        ::madvise(bytes.data, bytes.size, MADV_DONTNEED);  // For the hooks.
    }
    if (!segment->is_closed() && segment->file().is_open() &&
        segment->file().map(bytes, pages.first * page_size())) {
        for (Bitmap* bitmap : {&segment->altered, &segment->unshared, &segment->wiped}) {
            bitmap->clear(pages);
        }
        segment->give_back(pages, Segment::Contents::dirty);
        return;
    }
    kernel::replace_with_zeros(bytes);
    has_newly_closed_ = has_newly_closed_ || !segment->is_closed();
    segment->close();
    segment->give_back(pages, Segment::Contents::zeros);
}

std::size_t Heap::dirty_bytes() noexcept
{
    std::size_t total = 0;
    for (const Segment& segment : segments()) {
        total += segment.dirty_bytes();
    }
    return total;
}

// Whole huge pages go first, because removing a part of one splits it.
void Heap::purge_down_to(std::size_t bytes) noexcept
{
    for (const std::size_t unit : {pages_per_huge_page(), std::size_t{1}}) {
        for (std::size_t slot = slots_used_; slot-- != 0;) {
            Segment& segment = segments_[slot];
            for (Pages below = segment.all(); segment.exists();) {
                const std::size_t excess = dirty_bytes() - std::min(dirty_bytes(), bytes);
                const Pages run = excess != 0 ? segment.last_dirty(below, unit) : Pages{};
                const std::size_t count =
                    std::min(run.count, round_up(divide_up(excess, page_size()), unit));
                below = {0, run.end() - count};
                if (count == 0 || !purge(segment, {below.end(), count})) {
                    break;
                }
            }
        }
    }
}

bool Heap::purge(Segment& segment, Pages pages) noexcept
{
    prefault_budget_.settle(segment, pages);
    if (!segment.is_closed() && segment.seems_written(pages)) {
        retention_.note_purge(pages.count * page_size());
    }
    segment.take(pages);
    const auto remove = [&] {
        const Unlock unlock(mutex_);
        return remove_pages(segment.bytes_of(pages));
    };
    const bool is_removed = remove();
    segment.give_back(pages, is_removed ? Segment::Contents::zeros : Segment::Contents::dirty);
    return is_removed;
}

// While the lock is released, this thread holds some of the pages, so no other destroys the
// segment.
void Heap::shrink_closed(Segment& segment, Pages within) noexcept
{
    for (Pages run = segment.last_dirty(within, 1); run.count != 0 && purge(segment, run);) {
        run = segment.last_dirty(Pages::between(within.first, run.first), 1);
    }
    for (Pages run = segment.first_free_huge_pages(within); run.count != 0;
         run = segment.first_free_huge_pages(Pages::between(run.end(), within.end()))) {
        prefault_budget_.settle(segment, run);
        segment.take(run);
        segment.mark_unshared(run);
        {
            const Unlock unlock(mutex_);
            const Bytes bytes = segment.bytes_of(run);
            ::munmap(bytes.data, bytes.size);
        }
        segment.count_as_unmapped(run);
    }
    if (segment.is_unmapped()) {
        segment.destroy();
    }
}

void Heap::shrink_newly_closed() noexcept
{
    if (!std::exchange(has_newly_closed_, false)) {
        return;
    }
    for (Segment& segment : segments()) {
        if (segment.exists() && segment.is_closed()) {
            shrink_closed(segment, segment.all());
        }
    }
}

bool Heap::trim() noexcept
{
    const kernel::ErrnoKeeper keeps_errno;
    const Lock lock(mutex_);
    const bool had_some = dirty_bytes() != 0;
    purge_down_to(0);
    retention_.forget();
    return had_some;
}

bool Heap::close_segments() noexcept
{
    const kernel::ErrnoKeeper keeps_errno;
    const Lock lock(mutex_);
    for (Segment& segment : segments()) {
        has_newly_closed_ = has_newly_closed_ || (segment.exists() && !segment.is_closed());
        segment.close();
    }
    const bool had_some = has_newly_closed_;
    shrink_newly_closed();
    return had_some;
}

}  // namespace zipc::heap
