// Handing blocks out, and taking them back.

#include "heap/heap.h"

#include "heap/kernel.h"

#include <cstring>
#include <utility>

namespace zipc::heap {
namespace {

// Segments grow with the heap, so that it takes few descriptors and little spare address space.
constexpr std::size_t min_segment = 64 * MiB;
constexpr std::size_t max_growth = 65536 * MiB;
constexpr std::size_t max_block = 1024 * 1024 * MiB;

// A program with less than this in large blocks, such as a shell, is not worth a huge page.
constexpr std::size_t min_heap_to_prefault = huge_page;

// With at least a byte to spare, as in glibc. So arrays whose size is a power of two do not all
// fall into the same sets of the cache.
std::size_t pages_for(std::size_t size) noexcept
{
    return size / page_size() + 1;
}

void zero_dirty_pages(const Segment& segment, const Segment::Grant& grant) noexcept
{
    const Bytes bytes = segment.bytes_of(grant.dirty);
    const bool is_mostly_clean = grant.dirty_count < grant.dirty.count / 2;
    if (!is_mostly_clean || ::madvise(bytes.data, bytes.size, MADV_REMOVE) != 0) {
        std::memset(bytes.data, 0, bytes.size);
    }
}

}  // namespace

Heap Heap::instance_;

void Heap::start(const Settings& settings, Shortage lasting_shortage) noexcept
{
    const Lock lock(mutex_);
    lasting_shortage_ = lasting_shortage;
    prefault_budget_.set_limit(page_size() == 4 * KiB ? settings.max_prefault : 0);
    retention_.set_most_earned(settings.max_prefault);
    min_size_ = settings.min_size;
}

std::byte* Heap::allocate(Request request) noexcept
{
    if (request.size > max_block || request.alignment > max_block) {
        return nullptr;
    }
    const kernel::ErrnoKeeper keeps_errno;
    const Lock lock(mutex_);
    shrink_newly_closed();
    const std::size_t count = pages_for(request.size + request.spare);
    Block block = find_room(count, request.alignment);
    if (block.segment == nullptr) {
        block.segment = add_segment(request);
        if (block.segment == nullptr) {
            return nullptr;
        }
        block.pages = *block.segment->find_room(count, request.alignment);
    }
    Segment& segment = *block.segment;
    const std::size_t kept = dirty_bytes();
    const Segment::Grant grant = segment.take(block.pages);
    retention_.note_allocation((block.pages.count - grant.dirty_count) * page_size(), kept);
    segment.set_block(block.pages);
    count_shared(segment, block.pages, +1);
    const Bytes to_prefault = plan_prefault(segment, grant, request.size);
    if (request.is_zeroed && grant.dirty_count != 0) {
        const Unlock unlock(mutex_);
        zero_dirty_pages(segment, grant);
    }
    prefault_unlocked(to_prefault);
    return segment.bytes_of(block.pages).data;
}

// Whether the program has closed a descriptor is asked only where page faults are due anyway.
Heap::Block Heap::find_room(std::size_t pages, std::size_t alignment) noexcept
{
    for (Segment& segment : segments()) {
        const auto room = segment.exists() && !segment.is_closed()
                              ? segment.find_room(pages, alignment)
                              : std::nullopt;
        if (room && (segment.is_dirty(*room) || segment.file().is_open())) {
            return {&segment, *room};
        }
        if (room) {
            segment.close();
            has_newly_closed_ = true;
        }
    }
    return {};
}

Segment* Heap::add_segment(Request request) noexcept
{
    // The kernel grants a shared file of any size. What glibc would be refused, glibc is to refuse.
    if (!kernel::could_map(request.size, kernel::read_write)) {
        return nullptr;
    }
    std::size_t total = 0;
    for (const Segment& segment : segments()) {
        total += segment.is_closed() ? 0 : segment.range().length;
    }
    const std::size_t needed =
        round_up(request.size + request.spare + request.alignment + 2 * page_size(), huge_page);
    const std::size_t ample =
        std::max(round_up(std::clamp(total / 2, min_segment, max_growth), huge_page),
                 round_up(needed + needed / 8, huge_page));
    auto* unused = std::find_if_not(segments_.begin(), segments_.end(),
                                    [](const Segment& segment) { return segment.exists(); });
    Shortage shortage = lasting_shortage_;
    if (shortage == nullptr && unused == segments_.end()) {
        shortage =
            "it has all the segments that it can have; raise the limits that 'ulimit -a' shows";
    }
    if (shortage == nullptr) {
        shortage = unused->open(ample) == nullptr ? nullptr : unused->open(needed);
    }
    if (shortage == nullptr) {
        slots_used_ = std::max<std::size_t>(slots_used_, unused - segments_.begin() + 1);
        return unused;
    }
    usage_.unshared_bytes += request.size;
    if (!std::exchange(has_complained_, true)) {
        complain(
            "the shared heap of pid %d hands out ordinary memory, which peers reach more "
            "slowly: %s",
            ::getpid(), shortage);
    }
    return nullptr;
}

Bytes Heap::plan_prefault(Segment& segment, const Segment::Grant& grant, std::size_t used) noexcept
{
    const Pages wanted = grant.untouched.shared_with(
        Pages{grant.pages.first, divide_up(used, page_size())}.outer(pages_per_huge_page()));
    if (wanted.count == 0 || usage_.shared_bytes < min_heap_to_prefault) {
        return {};
    }
    segment.deferred.set(wanted);
    return ask_budget(segment, wanted, PrefaultBudget::Reason::allocation);
}

Bytes Heap::ask_budget(Segment& segment, Pages wanted, PrefaultBudget::Reason reason) noexcept
{
    const Pages granted = prefault_budget_.grant(segment, wanted, reason);
    segment.deferred.clear(granted);
    segment.mark_dirty(granted);
    return segment.bytes_of(granted);
}

void Heap::prefault_unlocked(Bytes bytes) noexcept
{
    const auto is_possible = [&] {
        const Unlock unlock(mutex_);
        return prefault(bytes);
    };
    if (bytes.size != 0 && !is_possible()) {
        prefault_budget_.set_limit(0);
    }
}

void Heap::count_shared(const Segment& segment, Pages pages, int sign) noexcept
{
    usage_.shared_bytes += sign * (pages.count - segment.unshared.count(pages)) * page_size();
    usage_.peak_shared_bytes = std::max(usage_.peak_shared_bytes, usage_.shared_bytes);
}

bool Heap::may_overlap(Range range) noexcept
{
    const Span<Segment> all = segments();
    return std::any_of(all.begin(), all.end(), [range](const Segment& segment) {
        return segment.exists() && segment.range().overlaps(range);
    });
}

// Other memory, even another segment, may lie where a closed segment has been unmapped.
Heap::Block Heap::block_at(const std::byte* pointer) noexcept
{
    for (Segment& segment : segments()) {
        const Pages page = segment.pages_under({address_of(pointer), 1});
        if (page.count != 0 && segment.bytes_of(page).data == pointer &&
            segment.block_at(page.first).count != 0) {
            return {&segment, segment.block_at(page.first)};
        }
    }
    return {};
}

bool Heap::free(std::byte* block) noexcept
{
    if (!may_overlap({address_of(block), 1})) {
        return false;
    }
    const kernel::ErrnoKeeper keeps_errno;
    const Lock lock(mutex_);
    const Block found = block_at(block);
    if (found.segment != nullptr) {
        found.segment->set_block({found.pages.first, 0});
        release(found);
    }
    return found.segment != nullptr;
}

std::size_t Heap::usable_size(const std::byte* block) noexcept
{
    if (!may_overlap({address_of(block), 1})) {
        return 0;
    }
    const Lock lock(mutex_);
    return block_at(block).pages.count * page_size();
}

bool Heap::resize_in_place(std::byte* block, std::size_t size) noexcept
{
    const kernel::ErrnoKeeper keeps_errno;
    const Lock lock(mutex_);
    const auto [segment, old] = block_at(block);
    if (segment == nullptr || size > max_block) {
        return false;
    }
    const Pages pages{old.first, pages_for(size)};
    if (pages.count <= old.count) {
        // A block that has just been moved in order to grow keeps its spare room.
        if (pages.count < old.count - old.count / 4) {
            segment->set_block(pages);
            release({segment, Pages::between(pages.end(), old.end())});
        }
        return true;
    }
    const Pages added = Pages::between(old.end(), pages.end());
    if (segment->is_closed() || !segment->is_free(added)) {
        return false;
    }
    const Segment::Grant grant = segment->take(added);
    segment->set_block(pages);
    count_shared(*segment, added, +1);
    prefault_unlocked(plan_prefault(*segment, grant, added.count * page_size()));
    return true;
}

HeapSegment Heap::segment_holding(Range range) noexcept
{
    if (range.length == 0 || !may_overlap(range)) {
        return {};
    }
    const Lock lock(mutex_);
    for (Segment& segment : segments()) {
        if (segment.exists() && segment.range().contains(range) &&
            !segment.unshared.any(segment.pages_under(range))) {
            return {segment.file().id(), segment.range(), segment.file().descriptor()};
        }
    }
    return {};
}

HeapUsage Heap::usage() noexcept
{
    const Lock lock(mutex_);
    return usage_;
}

}  // namespace zipc::heap
