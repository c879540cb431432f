#include "host/exports.h"

#include "base/fallbacks.h"
#include "base/limits.h"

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
    Key key = exports_.key_of(*this);
    key.range = narrowed(key.range, wanted);
    return key;
}

Exports::Exports(Node& node, OwnWindows& own_windows)
    : node_(node),
      own_windows_(own_windows),
      service_(node.server().serve<MemoryRequest>(
          [this](const MemoryRequest& request, Server::Call& call) { return lend(request, call); }))
{
}

Result<std::unique_ptr<Window>> Exports::allocate(std::size_t length)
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
    auto shared = allocate_shared(length);
    if (shared) {
        return shared;
    }
    auto mapping = Mapping::of_private_memory(length);
    if (!mapping) {
        return mapping.error();
    }
    if (!warned_of_private_memory_.exchange(true)) {
        note_fallback("allocating private memory, which peers reach more slowly: " +
                      shared.error().text);
    }
    auto window = std::make_unique<Window>(*this, Range{address_of(mapping->data()), length});
    window->memory_.mapping = std::move(*mapping);
    return window;
}

Result<std::unique_ptr<Window>> Exports::allocate_shared(std::size_t length)
{
    if (const std::lock_guard lock(mutex_); shared_allocations_.size() >= max_shared_allocations) {
        return failure(UCS_ERR_EXCEEDS_LIMIT,
                       "%zu allocations are shared already; allocate fewer and larger blocks",
                       max_shared_allocations);
    }
    auto memory = SharedMemory::make("zipc-memory", length, OnFork::keep);
    if (!memory) {
        return memory.error();
    }
    if (const Outcome spare = check_spare_descriptors(memory->file); !spare) {
        return spare.error();
    }
    const Range range{address_of(memory->mapping.data()), length};
    auto window = std::make_unique<Window>(*this, range);
    window->listing_ = node_.table().list_self_backed(range);
    if (!window->listing_) {
        return node_.table().full();
    }
    window->memory_ = std::move(*memory);
    const std::lock_guard lock(mutex_);
    shared_allocations_[range.base] = window.get();
    return window;
}

Key Exports::key_of(Window& window)
{
    const std::lock_guard lock(mutex_);
    if (!window.listing_) {
        Window* landlord = allocation_holding(window.range_);
        if (landlord != nullptr && window.landlord_ == nullptr) {
            window.tenancy_ = landlord->tenants_.insert(landlord->tenants_.end(), &window);
            window.landlord_ = landlord;
        }
        window.listing_ = node_.table().list(
            {window.range_, landlord != nullptr ? landlord->listing_->name().id : WindowId::none});
    }
    if (!window.listing_ && !warned_of_full_table_.exchange(true)) {
        note_fallback("peers cannot reach new memory directly: " + node_.table().full().text);
    }
    return {MemoryKind::host, node_.id(), window.listing_ ? window.listing_->name() : WindowName{},
            window.range_};
}

void Exports::withdraw(Window& window) noexcept
{
    std::unique_lock lock(mutex_);
    if (window.landlord_ != nullptr) {
        window.landlord_->tenants_.erase(window.tenancy_);
    }
    // UCP deregisters late, so registrations can outlive the allocation that they lie in.
    for (Window* tenant : window.tenants_) {
        tenant->landlord_ = nullptr;
        if (tenant->listing_) {
            tenant->listing_->revoke();
        }
    }
    if (window.memory_.file.valid()) {
        shared_allocations_.erase(window.range_.base);
    }
    if (!window.listing_) {
        return;
    }
    // Revoked first, so that no inquiry can find it mappable after the look.
    window.listing_->revoke();
    const bool is_mapped_somewhere = window.lent_ || window.listing_->is(Sharing::mappable);
    window.listing_.reset();
    lock.unlock();
    if (is_mapped_somewhere) {
        node_.announce_revocation();
    }
    own_windows_.wait_for_holds();
}

WindowName Exports::allocation_name(Range range)
{
    const std::lock_guard lock(mutex_);
    const Window* allocation = allocation_holding(range);
    return allocation != nullptr ? allocation->listing_->name() : WindowName{};
}

Window* Exports::allocation_holding(Range range) const noexcept
{
    const auto below = shared_allocations_.lower_bound(range.base);
    const bool holds = below != shared_allocations_.end() && below->second->range_.contains(range);
    return holds ? below->second : nullptr;
}

Outcome Exports::lend(const MemoryRequest& request, Server::Call& call)
{
    const std::lock_guard lock(mutex_);
    Window* allocation = allocation_holding({request.inside, 0});
    if (allocation == nullptr || allocation->listing_->name().id != request.allocation) {
        return freed_memory();
    }
    allocation->lent_ = true;
    call.subscribe_to_notices();
    return call.answer(
        MemoryRequest::Reply{allocation->range_, raw(allocation->listing_->name().slot)},
        {&allocation->memory_.file});
}

}  // namespace zipc::host
