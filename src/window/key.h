#pragma once

#include "peer/message.h"
#include "window/table.h"

#include <array>

namespace zipc {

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

    // False if the owner could not prove that a mapping of the window still shows this memory.
    bool is_mappable = true;

    // The owner may revoke it while it is in use, and then reuse the memory at once. So a get
    // counts only if the key is still good afterwards, and no put may land once it has been
    // revoked.
    bool is_revocable = false;

    // An entry of the table that stands for the endpoint which sent a revocable key, if that is
    // known. The key ends with it, as well as with its window.
    WindowName connection{};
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
    std::uint8_t is_mappable : 4;
    std::uint8_t is_revocable : 4;
    SlotIndex connection_slot;
    WindowId connection;
    std::array<std::uint8_t, 11> padding;  // Zeros. See host::Endpoint::send().
    std::uint64_t checksum;
};
static_assert(sizeof(PackedKey) == 72 && std::is_trivially_copyable_v<PackedKey>);

PackedKey pack_key(const Key& key) noexcept;
Result<Key> unpack_key(const PackedKey& packed);

// Refuses a key whose window lay in an allocation that is gone.
Error freed_memory();

// Ends an operation whose revocable key was revoked. The peer meant that, so it needs no log line.
inline Error revoked_key()
{
    return quiet_failure(UCS_ERR_CONNECTION_RESET);
}

// Orders keys as strcmp does; 0 means that they reach the same bytes of the same window, alike.
int compare_keys(const Key& left, const Key& right) noexcept;

// The part of a window that a key is to cover, if UCX has named one.
Range narrowed(Range window, std::optional<Range> wanted) noexcept;

}  // namespace zipc
