#pragma once

#include "host/shm/worker_segment.h"
#include "window/table.h"

namespace zipc::host {

// Puts, gets and atomics that the target carries out. It serves them in order, and responds to each
// in the request's own slot. Unlike messages, they do not need the application.
struct RequestRing {
    static constexpr std::uint32_t slot_count = 128;
    static constexpr std::uint32_t max_inline = 80;
    static constexpr std::uint32_t max_length = 64 * KiB;
    static constexpr std::uint32_t bulk_size = 2 * max_length;

    // A busy ring keeps its long data in a larger area, whose offsets follow those of `bulk`.
    static constexpr std::uint32_t wide_size = 1 * MiB;

    // In a pull, the target reads a put's bytes from the initiator's buffer, through the kernel.
    enum class Verb : std::uint8_t { put, get, atomic, pull };

    // Flags beside the verb. As further bit-fields, they made the sender read the slot before
    // writing.
    static constexpr unsigned with_connection = 0x80;
    static constexpr unsigned for_far_reader = 0x40;

    struct Pull {
        Address source;
        std::size_t length;
    };

    struct State {
        std::uint32_t number;  // One more than the request's position; 0 in a new ring.
        std::int32_t status;   // UCS_INPROGRESS until the target has responded.
    };

    struct Request {
        [[nodiscard]] Verb verb() const noexcept
        {
            return static_cast<Verb>(code & ~(with_connection | for_far_reader));
        }
        [[nodiscard]] bool has_connection() const noexcept { return (code & with_connection) != 0; }
        [[nodiscard]] bool has_far_reader() const noexcept { return (code & for_far_reader) != 0; }

        WindowId window;
        Address address;
        SlotIndex slot;
        std::uint32_t length : 24;
        std::uint32_t code : 8;
    };

    // `bytes` holds short data, or an Atomic and then its result, or a Pull, or where in `bulk`
    // long data lies. An atomic and a put of up to 32 bytes fit one cache line.
    struct alignas(line_pair) Slot {
        std::atomic<State> state;
        Request request;
        std::array<std::byte, max_inline> bytes;
        WindowName connection;  // See Key::connection.
    };

    Slot& slot_at(std::uint64_t position) noexcept { return slots[position % slot_count]; }

    std::array<Slot, slot_count> slots;
    std::array<std::byte, bulk_size> bulk;
};
static_assert(sizeof(RequestRing::Slot) == line_pair &&
              std::atomic<RequestRing::State>::is_always_lock_free);

}  // namespace zipc::host
