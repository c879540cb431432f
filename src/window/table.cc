#include "window/table.h"

#include "base/limits.h"

#include <algorithm>

namespace zipc {
namespace {

constexpr std::size_t smallest_table = sizeof(TableHeader) + sizeof(Slot);
constexpr std::size_t largest_table = sizeof(TableHeader) + WindowTable::max_windows * sizeof(Slot);

Span<Slot> slots_in(const Mapping& table) noexcept
{
    return {reinterpret_cast<Slot*>(table.data() + sizeof(TableHeader)),
            (table.size() - sizeof(TableHeader)) / sizeof(Slot)};
}

bool lists_in(Span<Slot> slots, WindowName name) noexcept
{
    return raw(name.slot) < slots.size && name.id != WindowId::none &&
           slots.data[raw(name.slot)].id == name.id;
}

std::optional<WindowFacts> read_in(Span<Slot> slots, WindowName name) noexcept
{
    if (!lists_in(slots, name)) {
        return std::nullopt;
    }
    const Slot& found = slots.data[raw(name.slot)];
    const WindowId backing = found.backing;
    const WindowFacts facts{{found.base, found.length},
                            raw(backing) < raw(Sharing::unmappable) ? backing : WindowId::none,
                            found.backing_slot,
                            found.file};
    return lists_in(slots, name) ? std::optional(facts) : std::nullopt;
}

Span<Slot> touched_slots_in(const Mapping& table) noexcept
{
    const Span<Slot> slots = slots_in(table);
    return slots.slice(0, std::min(table.as<TableHeader>().slots_touched.load(), slots.size));
}

// How far this slot's keys cover the bytes from `from` on, if they cover any.
std::optional<Address> shared_from(const Slot& slot, Address from,
                                   const SharedRange& wanted) noexcept
{
    const WindowId id = slot.id;
    const Address end = slot.shared_end;
    const bool covers = id != WindowId::none && from < end && slot.shared_base.load() <= from &&
                        slot.kind == wanted.kind &&
                        (wanted.backing == WindowId::none || slot.backing == wanted.backing) &&
                        slot.id == id;
    return covers ? std::optional(end) : std::nullopt;
}

}  // namespace

bool SharedRangeSearch::is_covered(Span<Slot> slots, const SharedRange& wanted) noexcept
{
    std::optional<Address> covered = wanted.range.base;
    if (*covered >= wanted.range.end()) {
        return false;
    }
    while (covered && *covered < wanted.range.end()) {
        covered = extend(slots, *covered, wanted);
    }
    return covered.has_value();
}

std::optional<Address> SharedRangeSearch::extend(Span<Slot> slots, Address from,
                                                 const SharedRange& wanted) noexcept
{
    for (const std::atomic<SlotIndex>& recent : recent_) {
        const std::size_t index = raw(recent.load(std::memory_order_relaxed));
        if (index < slots.size) {
            if (const auto end = shared_from(slots.data[index], from, wanted)) {
                return end;
            }
        }
    }
    for (std::uint32_t index = 0; index < slots.size; ++index) {
        if (const auto end = shared_from(slots.data[index], from, wanted)) {
            recent_[found_++ % recent_.size()] = SlotIndex{index};
            return end;
        }
    }
    return std::nullopt;
}

Result<std::unique_ptr<WindowTable>> WindowTable::make(const std::string& label)
{
    // The file is sparse: only slots that have been used take memory.
    auto memory = SharedMemory::make(label.c_str(),
                                     std::clamp(max_file_size(), smallest_table, largest_table));
    if (!memory) {
        return memory.error();
    }
    return std::unique_ptr<WindowTable>(new WindowTable(std::move(*memory)));
}

WindowTable::WindowTable(SharedMemory memory) noexcept
    : memory_(std::move(memory)), slots_(slots_in(memory_.mapping))
{
}

std::optional<WindowTable::Listing> WindowTable::list(WindowFacts facts)
{
    const std::lock_guard lock(mutex_);
    return fill_slot(WindowId{++last_id_}, facts);
}

std::optional<WindowTable::Listing> WindowTable::list_self_backed(Range range, WindowId reserved,
                                                                  FileNumber file)
{
    const std::lock_guard lock(mutex_);
    return fill_slot(reserved, {range, reserved, {}, file});
}

WindowId WindowTable::reserve_id()
{
    const std::lock_guard lock(mutex_);
    return WindowId{++last_id_};
}

std::optional<WindowTable::Listing> WindowTable::fill_slot(WindowId id, WindowFacts facts) noexcept
{
    std::size_t index = 0;
    if (first_free_plus_one_ != 0) {
        index = first_free_plus_one_ - 1;
        first_free_plus_one_ = slots_.data[index].length.load(std::memory_order_relaxed);
    } else if (header().slots_touched < slots_.size) {
        index = header().slots_touched++;
    } else {
        return std::nullopt;
    }
    Slot& slot = slots_.data[index];
    slot.base.store(facts.range.base, std::memory_order_release);
    slot.length.store(facts.range.length, std::memory_order_release);
    slot.backing.store(facts.backing, std::memory_order_release);
    slot.backing_slot.store(
        facts.backing == id ? SlotIndex{static_cast<std::uint32_t>(index)} : facts.backing_slot,
        std::memory_order_release);
    slot.file.store(facts.file, std::memory_order_release);
    slot.shared_base.store(Address{UINT64_MAX}, std::memory_order_release);
    slot.shared_end.store(Address{}, std::memory_order_release);
    slot.id.store(id, std::memory_order_release);
    return Listing(slot, {this, SlotIndex{static_cast<std::uint32_t>(index)}}, id);
}

void WindowTable::watch(WindowName name)
{
    const std::lock_guard lock(mutex_);
    if (const Slot* slot = find(name)) {
        watched_.insert({slot->base, slot->length}, name.slot);
    }
}

std::optional<WindowFacts> WindowTable::read(WindowName name) const noexcept
{
    return read_in(slots_, name);
}

Slot* WindowTable::find(WindowName name) const noexcept
{
    return lists_in(slots_, name) ? &slots_.data[raw(name.slot)] : nullptr;
}

void WindowTable::note_shared(WindowName name, MemoryKind kind, Range range) const noexcept
{
    Slot* slot = find(name);
    if (slot == nullptr || range.length == 0) {
        return;
    }
    // Peers read this cache line for every operation, so nothing is stored needlessly.
    if (slot->kind != kind) {
        slot->kind = kind;
    }
    for (Address base = slot->shared_base;
         range.base < base && !slot->shared_base.compare_exchange_weak(base, range.base);) {
    }
    for (Address end = slot->shared_end;
         range.end() > end && !slot->shared_end.compare_exchange_weak(end, range.end());) {
    }
}

bool WindowTable::shares(const SharedRange& wanted) const noexcept
{
    return search_.is_covered(touched_slots_in(memory_.mapping), wanted);
}

Slot* WindowTable::note_sharing(WindowName name, Sharing sharing)
{
    const std::lock_guard lock(mutex_);
    Slot* slot = find(name);
    if (slot != nullptr && slot->is(Sharing::unknown)) {
        slot->backing = WindowId{raw(sharing)};
    }
    return slot;
}

Error WindowTable::full() const
{
    return failure(UCS_ERR_EXCEEDS_LIMIT, "all %zu windows are in use; deregister some",
                   slots_.size);
}

void WindowTable::release(Slot& slot, SlotIndex index) noexcept
{
    const std::lock_guard lock(mutex_);
    watched_.erase({slot.base, slot.length}, index);
    slot.id.store(WindowId::none, std::memory_order_release);
    slot.length.store(first_free_plus_one_, std::memory_order_release);
    first_free_plus_one_ = raw(index) + 1;
}

Result<TableView> TableView::map(const Descriptor& file)
{
    const auto size = sealed_size(file);
    if (!size) {
        return size.error();
    }
    auto mapping =
        Mapping::of_file(file, std::clamp(*size, smallest_table, largest_table), Access::read_only);
    if (!mapping) {
        return mapping.error();
    }
    return TableView(std::move(*mapping));
}

const Slot* TableView::slot(SlotIndex index) const noexcept
{
    const Span<Slot> slots = slots_in(mapping_);
    return raw(index) < slots.size ? &slots.data[raw(index)] : nullptr;
}

bool TableView::lists(WindowName name) const noexcept
{
    return lists_in(slots_in(mapping_), name);
}

bool TableView::shares(const SharedRange& wanted) const noexcept
{
    return search_->is_covered(touched_slots_in(mapping_), wanted);
}

std::optional<WindowFacts> TableView::read(WindowName name) const noexcept
{
    return read_in(slots_in(mapping_), name);
}

}  // namespace zipc
