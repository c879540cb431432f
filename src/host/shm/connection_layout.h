#pragma once

#include "base/mapping.h"
#include "host/shm/message_ring.h"
#include "host/shm/request_ring.h"
#include "host/shm/shared_copy_job.h"
#include "peer/address.h"

namespace zipc::host {

// How the target can find and reach the process that has connected.
struct Initiator {
    IfaceAddress address;
    Address identity_page;
};

struct ConnectionControl {
    // Unless these are set, the initiator rings the doorbell for each message or request.
    std::atomic<bool> messages_are_polled;
    std::atomic<bool> requests_are_polled;

    // Until this is set, the target leaves the pages of requests and shared copies untouched.
    std::atomic<bool> has_rma;

    std::atomic<bool> initiator_closed;
    std::atomic<bool> receiver_closed;  // No more messages are read.
    std::atomic<bool> executor_closed;  // No more requests are served.

    // Only for a block of the target's segment.
    std::atomic<bool> is_claimed;
    std::atomic<bool> is_ready;  // `initiator` has been filled in.
    std::atomic<bool> is_accepted;
    Initiator initiator;

    alignas(line_pair) std::atomic<bool> service_is_requested;

    // The target's progress changes it now and then, for the initiator's DistanceMeter alone.
    alignas(line_pair) std::atomic<std::uint32_t> echo;
};

// The shared memory between one endpoint and its peer's interface. The bulk area of the message
// ring follows it and then, unless limits have made that smaller, the request ring's wide area.
// Pages take memory only once they are used, and light traffic uses the first
// alone.
struct ConnectionLayout {
    static constexpr std::size_t max_ring_window = 2 * MiB;
    static constexpr std::size_t min_ring_window = 64 * KiB;

    static constexpr std::size_t bulk_offset() noexcept
    {
        return round_up(sizeof(ConnectionLayout), 4 * KiB);
    }

    // A message may start anywhere within the window, and so end beyond it.
    static constexpr std::size_t size_for(std::size_t ring_window) noexcept
    {
        return bulk_offset() + round_up(ring_window + MessageRing::max_long, 4 * KiB) +
               (ring_window == max_ring_window ? RequestRing::wide_size : 0);
    }
    static Bytes bulk_area_of(const Mapping& connection) noexcept
    {
        return {connection.data() + bulk_offset(),
                connection.size() - bulk_offset() - wide_area_of(connection).size};
    }
    static Bytes wide_area_of(const Mapping& connection) noexcept
    {
        const std::size_t size =
            connection.size() == size_for(max_ring_window) ? RequestRing::wide_size : 0;
        return {connection.data() + connection.size() - size, size};
    }

    ConnectionControl control;
    MessageRing messages;
    SharedCopyJob shared_copy;
    RequestRing requests;
};
static_assert(ConnectionLayout::size_for(ConnectionLayout::max_ring_window) <=
              WorkerHeader::block_stride);

// An initiator calls this for a slot before the target can come to poll it. If both touched a new
// page at once, one would sleep on the page's lock. That gives the core to another of its threads,
// which may then spin for whole time slices, on UCP's lock or on a thread of the peer.
template <typename T>
void fault_in(const std::atomic<T>& word) noexcept
{
    static_cast<void>(*reinterpret_cast<const volatile std::byte*>(&word));
}

// The largest window of a message ring that this process's limits leave room for.
std::size_t ring_window_within_limits() noexcept;

// Asks an interface for a connection, where the initiator cannot claim a block by itself. The files
// are the connection and the interface's segment.
struct ConnectRequest {
    static constexpr Opcode opcode = Opcode::connect;
    struct Reply {
        static constexpr std::size_t file_count = 2;
        std::size_t ring_window;
        Doorbell::Index doorbell;
    };
    IfaceId iface;
    Initiator initiator;
    std::size_t ring_window;
};

}  // namespace zipc::host
