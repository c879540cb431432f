#pragma once

#include "host/common/tuning.h"
#include "host/shm/connection_layout.h"
#include "window/local_process.h"

namespace zipc::host {

// The initiator's end of a connection. It holds two mappings and no descriptor.
class Connection {
public:
    // Claims a block of the target's segment, which needs no answer. If the segment cannot be
    // opened through /proc, or has no block to give, it asks the target's service thread.
    static Result<Connection> open(LocalProcess& process, const IfaceAddress& target);

    Connection(Connection&&) noexcept = default;
    ~Connection();

    [[nodiscard]] ConnectionLayout& layout() const noexcept
    {
        return memory_.as<ConnectionLayout>();
    }
    [[nodiscard]] ConnectionControl& control() const noexcept { return layout().control; }
    [[nodiscard]] Bytes bulk_area() const noexcept
    {
        return ConnectionLayout::bulk_area_of(memory_);
    }
    [[nodiscard]] Bytes wide_area() const noexcept
    {
        return ConnectionLayout::wide_area_of(memory_);
    }
    [[nodiscard]] Peer& peer() const noexcept { return *peer_; }

    // Either way round, since the target may be in another time namespace.
    [[nodiscard]] bool target_is_polling(Clock::time_point now = Clock::now()) const noexcept
    {
        const Clock::time_point last = worker().heartbeat.load(std::memory_order_relaxed);
        return last > now - tuning::heartbeat_lasts && last < now + tuning::heartbeat_lasts;
    }

    // Whether it has polled lately, and has not gone to sleep since.
    [[nodiscard]] bool target_may_be_polling(Clock::time_point now) const noexcept
    {
        const Clock::time_point last = worker().heartbeat.load(std::memory_order_relaxed);
        return last > now - tuning::polled_recently && last < now + tuning::heartbeat_lasts;
    }

    // No fence stands between publishing and the look at the flag, for it would stall every call.
    // The target makes up for that: see tuning::unmarking_grace.
    void announce_message() const noexcept
    {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (unlikely(!control().messages_are_polled.load(std::memory_order_relaxed))) {
            ring_and_wake();
        }
    }
    void announce_request() const noexcept
    {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (unlikely(!control().requests_are_polled.load(std::memory_order_relaxed))) {
            ring_for_request();
        }
    }

    // Wakes the target's service thread, unless its progress is about to serve the requests.
    void make_sure_of_service(Counters& counters) const noexcept;

private:
    Connection(LocalProcess& process, std::shared_ptr<Peer> peer, IfaceId iface, Mapping memory,
               Mapping worker, Doorbell::Index doorbell) noexcept
        : memory_(std::move(memory)),
          worker_(std::move(worker)),
          peer_(std::move(peer)),
          process_(process),
          iface_(iface),
          doorbell_(doorbell)
    {
    }

    static std::optional<Connection> claim_block(LocalProcess& process, std::shared_ptr<Peer> peer,
                                                 const IfaceAddress& target);
    [[nodiscard]] WorkerHeader& worker() const noexcept { return worker_.as<WorkerHeader>(); }
    [[nodiscard]] bool list_as_arrival(BlockNumber block) const noexcept;
    void ring_and_wake() const noexcept;
    void ring_for_request() const noexcept;

    Mapping memory_;
    Mapping worker_;
    std::shared_ptr<Peer> peer_;
    LocalProcess& process_;
    IfaceId iface_;
    Doorbell::Index doorbell_;
};

}  // namespace zipc::host
