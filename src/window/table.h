#pragma once

#include "base/ids.h"
#include "base/mapping.h"
#include "peer/liveness_lock.h"
#include "peer/peer_file.h"
#include "window/range_index.h"

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

namespace zipc {

// A window is a range of its owner's memory that peers may reach. The owner lists its windows in a
// table in shared memory, which peers map read-only and check on every operation.

enum class SlotIndex : std::uint32_t {};

enum class MemoryKind : std::uint8_t { host = 1, cuda = 2 };

struct WindowName {
    SlotIndex slot{};
    WindowId id = WindowId::none;
};

struct WindowFacts {
    Range range;
    WindowId backing = WindowId::none;  // The window to map in order to reach this one, if any.

    // How a peer finds the backing's file without asking. The backing's own slot holds the file.
    SlotIndex backing_slot{};
    FileNumber file = FileNumber::none;
};

// What the owner has found under a window that lies in no allocation of ours. It takes the place of
// `backing`, with values that no window id reaches.
enum class Sharing : std::uint64_t { unknown = 0, mappable = ~0ULL, unmappable = ~0ULL - 1 };

// The other fields hold only while `id` stays the same.
struct Slot {
    std::atomic<WindowId> id;
    std::atomic<Address> base;
    std::atomic<std::size_t> length;  // In a free slot: one more than the next free index.
    std::atomic<WindowId> backing;

    // From the lowest to the highest byte that any key has covered. It starts empty and only grows.
    std::atomic<Address> shared_base;
    std::atomic<Address> shared_end;
    std::atomic<MemoryKind> kind;
    std::atomic<SlotIndex> backing_slot;
    std::atomic<FileNumber> file;

    [[nodiscard]] bool is(Sharing sharing) const noexcept
    {
        return raw(backing.load(std::memory_order_relaxed)) == raw(sharing);
    }

    // Makes every key to the window fail, and says whether it was listed. It takes no lock.
    bool revoke() noexcept { return id.exchange(WindowId::none) != WindowId::none; }

    // Makes a mappable window unmappable for good, and says whether it was. It takes no lock.
    bool demote() noexcept
    {
        WindowId mappable{raw(Sharing::mappable)};
        return backing.compare_exchange_strong(mappable, WindowId{raw(Sharing::unmappable)});
    }
};
static_assert(sizeof(Slot) == cache_line && std::atomic<WindowId>::is_always_lock_free);

// The slots follow it.
struct TableHeader {
    alignas(cache_line) LivenessLock liveness;
    ProcessId owner;
    Address identity_page;

    // Peers' service threads read these at each tick.
    alignas(2 * cache_line) std::atomic<std::uint64_t> interfaces_closed;
    std::atomic<std::uint64_t> revocations;
    std::atomic<std::uint64_t> service_ticks;

    alignas(cache_line) std::atomic<std::size_t> slots_touched;
};

// Bytes that the owner may have shared, through one window or through several that touch.
struct SharedRange {
    MemoryKind kind;
    Range range;
    WindowId backing = WindowId::none;  // If given, only windows with this backing count.
};

// Finds whether live windows' keys cover a range. Few accesses need that, and they come back to the
// same windows, so it reads the whole table only if the slots that it last found do not serve.
// Threads may share it.
class SharedRangeSearch {
public:
    [[nodiscard]] bool is_covered(Span<Slot> slots, const SharedRange& wanted) noexcept;

private:
    std::optional<Address> extend(Span<Slot> slots, Address from,
                                  const SharedRange& wanted) noexcept;

    std::array<std::atomic<SlotIndex>, 32> recent_{};
    std::atomic<std::size_t> found_{0};
};

// The owner's side.
class WindowTable {
public:
    static constexpr std::size_t max_windows = std::size_t{1} << 18U;

    // A window's place in the table, which it gives back when destroyed.
    class Listing {
    public:
        [[nodiscard]] WindowName name() const noexcept { return {slot_.get_deleter().index, id_}; }

        // Makes every key to the window fail. It takes no lock.
        void revoke() const noexcept { slot_->id = WindowId::none; }
        [[nodiscard]] bool is(Sharing sharing) const noexcept { return slot_->is(sharing); }
        [[nodiscard]] bool is_revoked() const noexcept { return slot_->id != id_; }

    private:
        friend WindowTable;
        struct Release {
            void operator()(Slot* slot) const noexcept { table->release(*slot, index); }
            WindowTable* table;
            SlotIndex index;
        };
        Listing(Slot& slot, Release release, WindowId id) noexcept : slot_(&slot, release), id_(id)
        {
        }

        std::unique_ptr<Slot, Release> slot_;
        WindowId id_;
    };

    static Result<std::unique_ptr<WindowTable>> make(const std::string& label = "zipc-windows");

    // Each gives nothing if the table is full.
    std::optional<Listing> list(WindowFacts facts);
    std::optional<Listing> list_self_backed(Range range, WindowId reserved, FileNumber file);
    WindowId reserve_id();

    // Has the window found by for_each_watched() until it is released, unless it has ended.
    void watch(WindowName name);

    // Calls visit(slot) for the watched windows that overlap the range. It does not allocate, and
    // waits for no thread that does, so it can run inside the application's munmap or free.
    template <typename Visit>
    void for_each_watched(Range range, const Visit& visit) const noexcept
    {
        watched_.for_each_overlapping(range,
                                      [&](SlotIndex index) { visit(slots_.data[raw(index)]); });
    }

    // Gives nothing if the window has ended.
    [[nodiscard]] std::optional<WindowFacts> read(WindowName name) const noexcept;

    // Records that a key covers this range of the window.
    void note_shared(WindowName name, MemoryKind kind, Range range) const noexcept;

    // Whether live windows' keys cover all of it.
    [[nodiscard]] bool shares(const SharedRange& wanted) const noexcept;

    // Null if the window has ended.
    [[nodiscard]] Slot* find(WindowName name) const noexcept;

    // Publishes a finding, unless there is one already. Gives the slot, or null if the window has
    // ended.
    Slot* note_sharing(WindowName name, Sharing sharing);

    // Why a listing failed.
    [[nodiscard]] Error full() const;

    [[nodiscard]] TableHeader& header() const noexcept { return memory_.mapping.as<TableHeader>(); }
    [[nodiscard]] const Descriptor& file() const noexcept { return memory_.file; }

private:
    explicit WindowTable(SharedMemory memory) noexcept;
    std::optional<Listing> fill_slot(WindowId id, WindowFacts facts) noexcept;
    void release(Slot& slot, SlotIndex index) noexcept;

    const SharedMemory memory_;
    const Span<Slot> slots_;
    RangeIndex<SlotIndex> watched_;
    mutable SharedRangeSearch search_;

    std::mutex mutex_;  // Guards all below, and writes to free slots.
    std::uint64_t last_id_ = 0;
    std::size_t first_free_plus_one_ = 0;
};

// A peer's side.
class TableView {
public:
    static Result<TableView> map(const Descriptor& file);

    [[nodiscard]] const TableHeader& header() const noexcept { return mapping_.as<TableHeader>(); }

    // Null if the table has no such slot.
    [[nodiscard]] const Slot* slot(SlotIndex index) const noexcept;
    [[nodiscard]] bool lists(WindowName name) const noexcept;
    [[nodiscard]] bool shares(const SharedRange& wanted) const noexcept;

    // Gives nothing if the window has ended.
    [[nodiscard]] std::optional<WindowFacts> read(WindowName name) const noexcept;

private:
    explicit TableView(Mapping mapping) : mapping_(std::move(mapping)) {}

    Mapping mapping_;
    std::unique_ptr<SharedRangeSearch> search_ = std::make_unique<SharedRangeSearch>();
};

}  // namespace zipc
