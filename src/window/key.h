#pragma once

#include "peer/message.h"
#include "window/table.h"

namespace zipc {

enum class MemoryKind : std::uint8_t { host = 1, cuda = 2 };

// An owner's windows of one class lie on the same device and are shared in the same way. So a peer
// that cannot map one of them need not try the others. Host memory has one class.
enum class MemoryClass : std::uint16_t {};

// What UCX carries to a peer so that it can reach a window. It names the window and holds nothing
// open. A key with no window id says that the owner could not share the memory.
struct Key {
    MemoryKind kind = MemoryKind::host;
    ProcessId owner = ProcessId::none;
    WindowName window;
    Range range;  // All or part of the window.
    MemoryClass memory_class{};
};

// The key's wire format, which sits at any alignment.
struct [[gnu::packed]] PackedKey {
    WireVersion version;
    MemoryKind kind;
    SlotIndex slot;
    ProcessId owner;
    WindowId window;
    Address base;
    std::uint64_t length;
    MemoryClass memory_class;
    std::uint64_t checksum;
};
static_assert(sizeof(PackedKey) == 48 && std::is_trivially_copyable_v<PackedKey>);

PackedKey pack_key(const Key& key) noexcept;
Result<Key> unpack_key(const PackedKey& packed);

// Refuses a key whose window lay in an allocation that is gone.
Error freed_memory();

// Orders keys as strcmp does; 0 means that they reach the same bytes of the same window.
int compare_keys(const Key& left, const Key& right) noexcept;

// The part of a window that a key is to cover, if UCX has named one.
Range narrowed(Range window, std::optional<Range> wanted) noexcept;

}  // namespace zipc
