// What the program does to the mappings of its blocks, and fork.

#include "heap/heap.h"
#include "heap/kernel.h"
#include "heap/snapshot.h"

namespace zipc::heap {

void Heap::note_advice(Range range, int advice) noexcept
{
    const kernel::ErrnoKeeper keeps_errno;
    switch (advice) {
    case MADV_DONTNEED:
    case kernel::advice_discard_locked:
        // On shared memory, these would keep the data.
        for_each_shared(range, [](Segment& segment, Pages pages) {
            kernel::advise(segment.bytes_of(pages), MADV_REMOVE);
        });
        break;
    case kernel::advice_wipe_on_fork:
    case kernel::advice_keep_on_fork:
        for_each_shared(range, [advice](Segment& segment, Pages pages) {
            segment.altered.set(pages);
            advice == kernel::advice_wipe_on_fork ? segment.wiped.set(pages)
                                                  : segment.wiped.clear(pages);
        });
        break;
    case MADV_HUGEPAGE:
        for_each_shared(range, [this](Segment& segment, Pages pages) {
            const std::size_t unit = pages_per_huge_page();
            const Pages wanted = segment.deferred.first_run(true, pages.outer(unit)).inner(unit);
            if (wanted.count != 0 && !segment.is_closed()) {
                prefault_unlocked(ask_budget(segment, wanted, PrefaultBudget::Reason::advice));
            }
        });
        break;
    case MADV_DONTFORK:
    case MADV_DONTDUMP:
    case MADV_NOHUGEPAGE:
    case kernel::advice_install_guard:
        note_alteration(range);
        break;
    default:
        break;
    }
}

void Heap::note_alteration(Range range) noexcept
{
    for_each_shared(range, [](Segment& segment, Pages pages) {
        segment.for_each_taken(pages, [&](Pages taken) { segment.altered.set(taken); });
    });
}

void Heap::note_remapping(Range range) noexcept
{
    for_each_shared(range, [this](Segment& segment, Pages pages) {
        segment.for_each_taken(pages, [&](Pages taken) {
            count_shared(segment, taken, -1);
            segment.mark_unshared(taken);
        });
    });
}

Range Heap::first_shared_in(Range range) noexcept
{
    Range first{range.end(), 0};
    for_each_shared(range, [&first](Segment& segment, Pages pages) {
        const Bytes bytes = segment.bytes_of(pages);
        if (address_of(bytes.data) < first.base) {
            first = {address_of(bytes.data), bytes.size};
        }
    });
    return first;
}

void Heap::unshare_block(Address inside) noexcept
{
    const kernel::ErrnoKeeper keeps_errno;
    for_each_shared({inside, 1}, [this](Segment& segment, Pages page) {
        const Pages block = segment.block_around(page.first);
        count_shared(segment, block, -1);
        make_private(segment, block, Purpose::own_use);
        segment.mark_unshared(block);
    });
}

void Heap::after_fork_in_child() noexcept
{
    for (Segment& segment : segments()) {
        if (segment.exists()) {
            make_private(segment, segment.all(), Purpose::child);
            segment.mark_all_private();
            segment.file().close();
            segment.close();
            has_newly_closed_ = true;
        }
    }
    prefault_budget_.forget_all();
    retention_.forget();
    usage_ = {};
    mutex_.unlock();
}

}  // namespace zipc::heap
