#include "host/mem/exports.h"

#include "base/limits.h"
#include "host/mem/heap_events.h"

#include <sys/stat.h>

namespace zipc::host {
namespace {

// Each takes one of the mappings that vm.max_map_count allows, 65,530 by default. Private ones
// merge.
constexpr std::size_t max_shared_allocations = 8192;

}  // namespace

Window::~Window()
{
    exports_.withdraw(*this);
}

Key Window::key(std::optional<Range> wanted)
{
    return exports_.key_of(*this, wanted);
}

Exports::Exports(LocalProcess& process, OwnWindows& own_windows, const MemoryMap& map,
                 UserMappings& user_mappings, HugePages huge_pages)
    : process_(process),
      own_windows_(own_windows),
      map_(map),
      user_mappings_(user_mappings),
      huge_pages_(huge_pages),
      service_(process.server().serve<MemoryRequest>(
          [this](const MemoryRequest& request, RpcServer::Call& call) {
              return share(request, call);
          }))
{
    if (SharedHeap::loaded() != nullptr) {
        forward_memory_events_to_heap();
    }
}

Result<std::unique_ptr<Window>> Exports::allocate(std::size_t length, std::optional<Address> fixed)
{
    if (length == 0) {
        return std::make_unique<Window>(*this, Range{});
    }
    // UCP rounds the range that it reports and registers, so the window takes all of its pages.
    length = std::max(length, round_up(length, page_size()));
    // The kernel grants a shared file of any size, but judges private memory by what it has.
    if (const auto trial = Mapping::of_private_memory(length); !trial) {
        return trial.error();
    }
    auto shared = allocate_shared(length, fixed);
    if (shared || huge_pages_ == HugePages::required) {
        return shared;
    }
    auto mapping = Mapping::of_private_memory(length, fixed);
    if (!mapping) {
        return mapping.error();
    }
    process_.explain_fallback("allocating private memory, which peers reach more slowly: " +
                              shared.error().text);
    auto window = std::make_unique<Window>(*this, Range{address_of(mapping->data()), length});
    window->memory_.mapping = std::move(*mapping);
    return window;
}

// Huge pages first, as UCX's own allocators try them. A fixed range cannot grow to fit them.
Result<SharedMemory> Exports::make_memory(const std::string& label, std::size_t length,
                                          std::optional<Address> fixed) const
{
    const auto map_whole = [&](Result<Descriptor> file) -> Result<SharedMemory> {
        const auto size = file ? sealed_size(*file) : file.error();
        if (!size) {
            return size.error();
        }
        if (fixed && *size != length) {
            return failure(UCS_ERR_UNSUPPORTED, "the fixed range is no multiple of a huge page");
        }
        if (const Outcome spare = check_spare_descriptors(*file); !spare) {
            return spare.error();
        }
        auto mapping = Mapping::of_file(*file, *size, Access::read_write, OnFork::keep, fixed);
        if (!mapping) {
            return mapping.error();
        }
        return SharedMemory{std::move(*file), std::move(*mapping)};
    };
    if (huge_pages_ != HugePages::never) {
        auto huge = map_whole(make_huge_page_file(label.c_str(), length));
        if (huge) {
            return huge;
        }
        if (huge_pages_ == HugePages::required && huge.error().status != UCS_ERR_UNSUPPORTED) {
            return failure(UCS_ERR_NO_MEMORY,
                           "%zu bytes of huge pages are not to be had; raise vm.nr_hugepages, or "
                           "set UCX_ZIPC_HUGETLB_MODE=try",
                           length);
        }
    }
    return map_whole(make_shared_file(label.c_str(), length));
}

Result<std::unique_ptr<Window>> Exports::allocate_shared(std::size_t length,
                                                         std::optional<Address> fixed)
{
    if (const std::lock_guard lock(mutex_); shared_allocations_.size() >= max_shared_allocations) {
        return failure(UCS_ERR_EXCEEDS_LIMIT,
                       "%zu allocations are shared already; allocate fewer and larger blocks",
                       max_shared_allocations);
    }
    const WindowId id = process_.table().reserve_id();
    std::string label = process_.label("memory", process_.id(), raw(id));
    auto memory = make_memory(label, length, fixed);
    struct stat facts {};
    if (!memory || ::fstat(memory->file.get(), &facts) != 0) {
        return memory ? system_failure("identify shared memory") : memory.error();
    }
    const Range range{address_of(memory->mapping.data()), memory->mapping.size()};
    auto window = std::make_unique<Window>(*this, range);
    window->listing_ = process_.table().list_self_backed(range, id, number_of(memory->file));
    if (!window->listing_) {
        return process_.table().full();
    }
    window->memory_ = std::move(*memory);
    window->label_ = std::move(label);
    window->start_ = {facts.st_dev, facts.st_ino, 0};
    const std::lock_guard lock(mutex_);
    shared_allocations_[range.base] = window.get();
    return window;
}

// The application may have mapped something else over a part of the allocation.
bool Exports::is_in_place(const Window& allocation, Range part) const
{
    if (const HeapSegmentId segment = allocation.heap_segment_.id; segment != HeapSegmentId::none) {
        return SharedHeap::loaded()->segment_holding(part).id == segment;
    }
    if (part.length == 0 ||
        (!map_.is_quick() && MemoryMap::is_whole_memfd(allocation.range_, allocation.label_))) {
        return true;
    }
    const auto file = map_.file_under(part);
    return file ? file->start == allocation.start_ + (part.base - allocation.range_.base)
                : file.error().status == UCS_ERR_UNSUPPORTED;
}

Key Exports::key_of(Window& window, std::optional<Range> wanted)
{
    std::unique_lock lock(mutex_);
    if (!window.listing_) {
        Window* holder = allocation_holding(window.range_);
        if (holder != nullptr && window.allocation_ == nullptr) {
            window.position_ = holder->registrations_.insert(holder->registrations_.end(), &window);
            window.allocation_ = holder;
        }
        const WindowName backing = holder != nullptr ? holder->listing_->name() : WindowName{};
        window.listing_ = process_.table().list({window.range_, backing.id, backing.slot});
    }
    Key key{MemoryKind::host, process_.id(), {}, narrowed(window.range_, wanted)};
    if (!window.listing_) {
        process_.explain_fallback("peers cannot reach new memory directly: " +
                                  process_.table().full().text);
        return key;
    }
    key.window = window.listing_->name();
    if (const Window* allocation = window.memory_.file.valid() ? &window : window.allocation_) {
        key.is_mappable = is_in_place(*allocation, key.range);
    } else {
        lock.unlock();
        key.is_mappable = user_mappings_.may_be_mapped(key.window, key.range.length);
    }
    return key;
}

void Exports::withdraw(Window& window) noexcept
{
    std::unique_lock lock(mutex_);
    if (window.allocation_ != nullptr) {
        window.allocation_->registrations_.erase(window.position_);
    }
    // UCP deregisters late, so registrations can outlive the allocation that they lie in.
    for (Window* registration : window.registrations_) {
        registration->allocation_ = nullptr;
        if (registration->listing_) {
            registration->listing_->revoke();
        }
    }
    // A later allocation at a fixed address may have taken its place.
    if (const auto entry = shared_allocations_.find(window.range_.base);
        entry != shared_allocations_.end() && entry->second == &window) {
        shared_allocations_.erase(entry);
    }
    if (!window.listing_) {
        return;
    }
    // Revoked first, so that no inquiry can find it mappable after the look.
    window.listing_->revoke();
    const bool may_be_mapped = window.memory_.file.valid() ||
                               window.heap_segment_.id != HeapSegmentId::none ||
                               window.listing_->is(Sharing::mappable);
    window.listing_.reset();
    lock.unlock();
    if (may_be_mapped) {
        process_.announce_revocation();
    }
    own_windows_.wait_for_holds();
}

WindowName Exports::allocation_name(Range range)
{
    const std::lock_guard lock(mutex_);
    const Window* allocation = allocation_holding(range);
    return allocation != nullptr && is_in_place(*allocation, range) ? allocation->listing_->name()
                                                                    : WindowName{};
}

Window* Exports::allocation_holding(Range range)
{
    const auto below = shared_allocations_.lower_bound(range.base);
    const bool holds = below != shared_allocations_.end() && below->second->range_.contains(range);
    return holds ? below->second : heap_segment_holding(range);
}

Window* Exports::heap_segment_holding(Range range)
{
    const SharedHeap* heap = SharedHeap::loaded();
    const HeapSegment segment = heap != nullptr ? heap->segment_holding(range) : HeapSegment{};
    if (segment.id == HeapSegmentId::none) {
        return nullptr;
    }
    Window& window = heap_segments_.try_emplace(segment.id, *this, segment.range).first->second;
    if (!window.listing_) {
        window.heap_segment_ = segment;
        window.listing_ = process_.table().list_self_backed(
            segment.range, WindowId{raw(segment.id)}, FileNumber{segment.file});
    }
    return window.listing_ ? &window : nullptr;
}

Outcome Exports::share(const MemoryRequest& request, RpcServer::Call& call)
{
    const std::lock_guard lock(mutex_);
    Window* allocation = allocation_holding({request.inside, 1});
    if (allocation == nullptr || allocation->listing_->name().id != request.allocation) {
        return freed_memory();
    }
    const MemoryRequest::Reply reply{allocation->range_, raw(allocation->listing_->name().slot)};
    if (allocation->memory_.file.valid()) {
        return call.answer(reply, {&allocation->memory_.file});
    }
    const Descriptor file = open_own_memfd(FileNumber{allocation->heap_segment_.file},
                                           heap_segment_label(allocation->heap_segment_.id).data());
    if (!file.valid()) {
        return failure(UCS_ERR_UNREACHABLE,
                       "a peer has closed the descriptor of some of its shared heap, or has none "
                       "to spare; let it keep descriptors from 256 up, and raise 'ulimit -n'");
    }
    return call.answer(reply, {&file});
}

}  // namespace zipc::host
