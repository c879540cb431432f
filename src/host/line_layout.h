#pragma once

#include "base/clock.h"
#include "copy/batch_rule.h"
#include "copy/copier.h"
#include "copy/pieces.h"
#include "copy/split_job.h"
#include "host/ring.h"
#include "window/key.h"

// A *line* is the shared memory through which one endpoint has the owner work for it: by serving
// requests, and by taking parts of large copies. Unlike a message, neither needs the application.

namespace zipc::host {

// Each side copies what the other wrote before it checks it.
template <typename T>
T copy_from_peer(const T& shared) noexcept
{
    static_assert(std::is_trivially_copyable_v<T>);
    T copy;
    std::memcpy(&copy, &shared, sizeof(T));
    std::atomic_signal_fence(std::memory_order_seq_cst);  // Or the compiler may read it again.
    return copy;
}

// Requests are served in order, and each is answered in its own slot.
struct RequestRing {
    static constexpr std::uint32_t slot_count = 128;
    static constexpr std::uint32_t max_inline = 80;
    static constexpr std::uint32_t max_length = 64 * KiB;
    static constexpr std::uint32_t bulk_size = 2 * max_length;

    // In a pull, the owner reads a put's bytes from the initiator's buffer, through the kernel.
    enum class Verb : std::uint8_t { put, get, atomic, pull };

    // A flag beside the verb. As a third bit-field, it made the sender read the slot before
    // writing.
    static constexpr unsigned with_connection = 0x80;

    struct Pull {
        Address source;
        std::size_t length;
    };

    struct State {
        std::uint32_t number;  // One more than the request's position; 0 in a new ring.
        std::int32_t status;   // UCS_INPROGRESS until it is answered.
    };

    struct Request {
        WindowId window;
        Address address;
        SlotIndex slot;
        std::uint32_t length : 24;
        std::uint32_t code : 8;

        [[nodiscard]] Verb verb() const noexcept
        {
            return static_cast<Verb>(code & ~with_connection);
        }
        [[nodiscard]] bool has_connection() const noexcept { return (code & with_connection) != 0; }
    };

    // `bytes` holds short data, or an Atomic and then its result, or a Pull, or where in `bulk`
    // long data lies. An atomic and a put of up to 32 bytes fit one cache line.
    struct alignas(RingLayout::apart) Slot {
        std::atomic<State> state;
        Request request;
        std::array<std::byte, max_inline> bytes;
        WindowName connection;  // See Key::connection.
    };

    std::array<Slot, slot_count> slots;
    std::array<std::byte, bulk_size> bulk;
};
static_assert(sizeof(RequestRing::Slot) == RingLayout::apart &&
              std::atomic<RequestRing::State>::is_always_lock_free);

// One copy, whose parts the owner may claim while it holds the seat.
struct Board {
    // The initiator offers, and withdraws an offer by compare-and-swap. The owner takes the seat
    // for a bounded time, and leaves it offered or, once no part is left, empty.
    enum class Seat : std::uint32_t { empty, offered, taken };

    struct Job {
        std::uint64_t number;
        WindowName window;
        WindowName connection;  // See Key::connection.
        WindowName buffer;      // An allocation that holds every local piece, if there is one.
        Range buffer_range;
        std::size_t part_size;
        std::uint32_t piece_count;
        std::uint32_t workers;  // The owner is the last.
        Direction direction;
        RunLength run;
    };

    // As the initiator sees it.
    struct Entry {
        Address local;
        Range remote;
    };

    alignas(RingLayout::apart) std::atomic<Seat> seat;
    std::atomic<bool> spoiled;    // The owner could not finish a part that it had claimed.
    std::atomic<bool> unwilling;  // The owner will never take parts for this endpoint.
    std::atomic<std::size_t> copied;
    Job job;
    PartCursors cursors;
    std::array<Entry, BatchRule::max_copies> entries;
};

struct LineLayout {
    alignas(RingLayout::apart) std::atomic<bool> polled;  // If not, the initiator rings the bell.
    std::atomic<bool> watched;  // The service thread will look at the requests again unasked.
    std::atomic<bool> initiator_closed;
    std::atomic<bool> owner_closed;
    alignas(RingLayout::apart) std::atomic<bool> summoned;  // A Summons is on its way.
    Board board;
    RequestRing requests;
};

// One per interface of the owner. Both parts are hints: the service thread stands behind them.
struct Bell {
    // Shorter than waking the service thread is worth, and longer than a slow loop's heartbeat.
    static constexpr std::chrono::microseconds pulse_lasts{50};

    [[nodiscard]] bool has_pulse(Clock::time_point now) const noexcept
    {
        // Either way, as the owner may be in another time namespace.
        const Clock::time_point last = heartbeat.load(std::memory_order_relaxed);
        return last > now - pulse_lasts && last < now + pulse_lasts;
    }

    alignas(RingLayout::apart) Doorbell door;
    alignas(RingLayout::apart) std::atomic<Clock::time_point> heartbeat;  // Of its progress.
};

struct LineName {
    IfaceId iface;
    std::uint64_t number;

    [[nodiscard]] Doorbell::Button button() const noexcept
    {
        return Doorbell::Button{static_cast<std::uint32_t>(number % Doorbell::buttons)};
    }
};

// Asks an interface for a line. The files are the line and the bell.
struct LineRequest {
    static constexpr Topic topic = Topic::line;
    struct Reply {
        static constexpr std::size_t file_count = 2;
        LineName name;
    };
    IfaceId iface;
    ProcessId initiator;
    Address landmark;  // The initiator's.
};

// Has the owner's service thread look at a line. It gets no reply.
struct Summons {
    static constexpr Topic topic = Topic::summons;
    LineName line;
};

}  // namespace zipc::host
