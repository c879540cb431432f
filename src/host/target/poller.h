#pragma once

#include "host/target/heartbeat.h"
#include "host/target/listener.h"

namespace zipc::host {

// What an interface's progress does for the connections that lead to it: it delivers their
// messages, serves their requests, and takes parts of their copies.
//
// It looks only at the doorbell and the *active* connections. A few of those are *resident*: they
// are marked as polled, so their initiators do not ring. Any other is *transient*, and stays active
// only while it has work. So an empty poll costs the same, however many peers there are.
class Poller {
public:
    Poller(Runtime& runtime, Listener& listener);
    Poller(const Poller&) = delete;
    Poller& operator=(const Poller&) = delete;
    ~Poller() { heartbeat_.stop(); }

    // True if receive() and serve() would find nothing, and progress may call beat() in their
    // place. Most polls end here, so it only reads. After a message, one more full poll ends its
    // stream.
    [[nodiscard]] bool is_idle() const noexcept
    {
        if (has_received_ || has_transients_ || header_.doorbell.has_rung()) {
            return false;
        }
        // A plain loop, since the library's is unrolled for longer lists than this.
        for (const auto& connection : active_) {  // NOLINT(readability-use-anyofallof)
            if (connection->receiver.has_message() || connection->has_rma_work()) {
                return false;
            }
        }
        return true;
    }

    void beat()
    {
        if (heartbeat_.is_due_after_poll()) {
            review(heartbeat_.beat());
        }
    }

    // Calls deliver(id, bytes) for waiting messages, and returns how many. Not reentrant.
    template <typename Deliver>
    unsigned receive(const Deliver& deliver)
    {
        answer_doorbell();
        unsigned count = 0;
        // By index, since a handler may serve requests, which can add connections.
        // NOLINTNEXTLINE(modernize-loop-convert)
        for (std::size_t index = 0; index < active_.size(); ++index) {
            InboundConnection& connection = *active_[index];
            const unsigned received = connection.receiver.receive(deliver);
            if (received != 0) {
                count += received;
                connection.polling.has_had_work = true;
                if (unlikely(!connection.polling.messages_are_marked)) {
                    mark(connection, Fifo::messages);
                }
            }
        }
        has_received_ = count != 0;
        return count;
    }

    // For progress, after receive() if the interface is enabled. It stays for a chain of requests
    // only if the worker has nothing else to do.
    enum class Worker : bool { busy, idle };
    void serve(Worker worker)
    {
        answer_doorbell();
        if (has_rma_) {
            serve_active(worker);
        }
        if (unlikely(has_transients_)) {
            remove_idle_transients();
        }
        beat();
    }

    // For a call that waits for a peer, which may be waiting for us likewise. It may run inside a
    // message's handler.
    void serve_while_waiting();

    // See WorkerState::swap_with. It too may run inside a message's handler.
    bool swap_with(ProcessId peer, std::size_t budget);

    // Has the next message wake the worker. False if one is waiting already.
    [[nodiscard]] bool arm();

    // After arm(): when the worker must look once more, for a message that crossed with it.
    [[nodiscard]] std::optional<Clock::time_point> second_look() const noexcept
    {
        return second_look_;
    }

    // Drops the connections that have been idle for long, which a worker that sleeps would keep.
    void review_now()
    {
        next_review_ = {};
        review(Clock::now());
    }

    // Has the next poll look at every connection, as a sender may have died before it could ring.
    void activate_all();

    [[nodiscard]] std::size_t active_count() const noexcept { return active_.size(); }

private:
    enum class Fifo { messages, requests };
    using State = InboundConnection::Polling::State;

    void answer_doorbell()
    {
        if (unlikely(header_.doorbell.has_rung())) {
            activate_rung();
        }
    }
    [[gnu::noinline]] void activate_rung();
    void activate(Listener::Connections& connections);
    [[gnu::noinline]] void mark(InboundConnection& connection, Fifo fifo) noexcept;
    void unmark(InboundConnection& connection, Fifo fifo, Clock::time_point now) noexcept;
    void serve_active(Worker worker);
    std::size_t assist(InboundConnection& connection, std::size_t budget);
    void note_rma_work(InboundConnection& connection) noexcept;
    std::size_t serve_requests(InboundConnection& connection, std::size_t budget, Worker worker);
    [[nodiscard]] bool has_other_work(const InboundConnection& connection) const noexcept;
    [[gnu::noinline]] void remove_idle_transients();
    [[gnu::noinline]] void review(Clock::time_point now);

    WorkerHeader& header_;
    Listener::Connections active_;
    bool has_received_ = false;  // In the last poll.
    bool has_transients_ = false;
    bool has_rma_ = false;  // Some active connection has carried a request or an offer.
    Heartbeat heartbeat_;

    Runtime& runtime_;
    Listener& listener_;
    Listener::Connections rung_;
    std::size_t residents_ = 0;
    std::size_t first_served_ = 0;
    unsigned chains_to_skip_ = 0;
    std::uint32_t reviews_ = 0;
    std::uint64_t sleeps_ = 0;
    Clock::time_point next_review_;
    std::optional<Clock::time_point> second_look_;
};

}  // namespace zipc::host
