#pragma once

#include "host/am/ring_budget.h"
#include "host/domain.h"
#include "host/rma/worker_state.h"
#include "host/target/poller.h"
#include "host/worker_event.h"
#include "uct/peer_failure_detector.h"
#include "uct/progress_list.h"

namespace zipc::host {

class Endpoint;

// One worker's interface to host memory. UCX lets one thread at a time use it and its endpoints.
class Iface : public uct::IfaceBase {
public:
    using Domain = host::Domain;
    using Endpoint = host::Endpoint;

    static constexpr const char* device_name = "memory";
    static constexpr const char* title = "zipc transport";

    static constexpr bool serves_requests = true;
    static constexpr std::size_t max_scattered_pieces = BatchRule::max_copies;

    static Result<std::unique_ptr<Iface>> open(Domain& domain);
    static void bind_operations(uct_iface_ops_t& ops) noexcept;
    static void fill_capabilities(decltype(uct_iface_attr_t::cap)& cap) noexcept;
    [[nodiscard]] uct::Estimate estimate(abi::Operation operation) const noexcept;

    unsigned progress();

    // All that progress does while UCP has the interface disabled.
    void serve_requests()
    {
        in_progress ? poller_.serve_while_waiting() : poller_.serve(Poller::Worker::idle);
    }

    [[nodiscard]] bool arm();
    [[nodiscard]] const Descriptor& event_file() const noexcept { return event_.file(); }

    ucs_status_t fence();
    ucs_status_t flush(uct_completion_t* done);

    // For a fence, which takes only the peer's service thread. That peer may be waiting for us too.
    template <typename Condition>
    void wait_until(const Condition& is_met)
    {
        constexpr unsigned turns_before_yielding = 256;
        constexpr unsigned turns_before_sleeping = 16 * turns_before_yielding;
        for (unsigned turn = 0; !is_met(); turn += turn < turns_before_sleeping ? 1 : 0) {
            poller_.serve_while_waiting();
            if (turn == turns_before_sleeping) {
                std::this_thread::sleep_for(std::chrono::microseconds(50));
            } else if (turn >= turns_before_yielding) {
                std::this_thread::yield();
            }
        }
    }

    // Some endpoint has a posted operation's failure for the next flush.
    void note_unreported_failure() noexcept { has_unreported_failure_ = true; }

    [[nodiscard]] WorkerState& worker_state() noexcept { return worker_state_; }
    [[nodiscard]] RingBudget& ring_budget() noexcept { return ring_budget_; }

    // Endpoints for which progress has something to do.
    [[nodiscard]] uct::ProgressList<Endpoint>& progress_list() noexcept { return progress_list_; }

    // Endpoints that have sent, since the last fence, a message which may stand for a transfer.
    [[nodiscard]] uct::ProgressList<Endpoint>& unfenced() noexcept { return unfenced_; }

private:
    Iface(Domain& domain, std::shared_ptr<Listener> listener, WorkerEvent event);
    [[nodiscard]] bool try_to_end_transfers();
    unsigned receive();
    [[gnu::cold, gnu::noinline]] unsigned drain_dead_peers();
    unsigned resume_endpoints();

    const std::shared_ptr<Runtime> runtime_;
    const std::shared_ptr<ConnectionService> connections_;
    const bool is_beside_xpmem_;
    const std::shared_ptr<Listener> listener_;
    const Subscription closes_listener_;
    const WorkerEvent event_;
    uct::PeerFailureDetector failure_detector_;
    uct::ProgressList<Endpoint> progress_list_;
    uct::ProgressList<Endpoint> unfenced_;
    std::optional<Clock::time_point> held_up_since_;
    bool has_unreported_failure_ = false;
    Poller poller_;
    WorkerState worker_state_;
    RingBudget ring_budget_;
};

}  // namespace zipc::host
