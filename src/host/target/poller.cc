#include "host/target/poller.h"

#include "base/check.h"
#include "host/common/tuning.h"

namespace zipc::host {
namespace {

// Staying for a request that does not come delays the application, so it is then not tried for a
// while.
constexpr unsigned chains_skipped_after_a_miss = 64;

bool has_work(const InboundConnection& connection) noexcept
{
    return connection.has_message() || connection.has_rma_work();
}

}  // namespace

Poller::Poller(Runtime& runtime, Listener& listener)
    : header_(listener.header()), heartbeat_(header_), runtime_(runtime), listener_(listener)
{
}

void Poller::activate_rung()
{
    listener_.answer(header_.doorbell, rung_);
    activate(rung_);
}

void Poller::activate_all()
{
    Listener::Connections all = listener_.all_connections();
    activate(all);
}

void Poller::activate(Listener::Connections& connections)
{
    active_.reserve(active_.size() + connections.size());
    for (auto& connection : connections) {
        InboundConnection::Polling& polling = connection->polling;
        polling.has_rma = polling.has_rma || connection->control().has_rma;
        has_rma_ |= polling.has_rma;
        if (polling.has_rma && !runtime_.settings.owner_parts) {
            connection->assist.decline();
        }
        if (polling.state == State::inactive && has_work(*connection)) {
            polling.state = State::transient;
            has_transients_ = true;
            active_.push_back(std::move(connection));
        }
    }
    connections.clear();
}

// For a connection that has just had work.
void Poller::mark(InboundConnection& connection, Fifo fifo) noexcept
{
    InboundConnection::Polling& polling = connection.polling;
    if (polling.state == State::transient) {
        if (residents_ == tuning::max_polled_connections) {
            return;
        }
        polling.state = State::resident;
        ++residents_;
    }
    if (fifo == Fifo::messages) {
        connection.control().messages_are_polled = polling.messages_are_marked = true;
    } else {
        connection.control().requests_are_polled = polling.requests_are_marked = true;
    }
}

void Poller::unmark(InboundConnection& connection, Fifo fifo, Clock::time_point now) noexcept
{
    InboundConnection::Polling& polling = connection.polling;
    if (fifo == Fifo::messages && std::exchange(polling.messages_are_marked, false)) {
        connection.control().messages_are_polled = false;
        polling.last_unmarked = now;
        second_look_ = now + tuning::unmarking_grace;
    } else if (fifo == Fifo::requests && std::exchange(polling.requests_are_marked, false)) {
        connection.control().requests_are_polled = false;
        polling.last_unmarked = now;
    }
}

// The connections share one budget, and the next poll starts where this one has run out of it.
void Poller::serve_active(Worker worker)
{
    std::size_t spent = 0;
    const std::size_t count = active_.size();
    std::size_t index = first_served_ < count ? first_served_ : 0;
    for (std::size_t step = 0; step < count; ++step) {
        InboundConnection& connection = *active_[index];
        index = index + 1 == count ? 0 : index + 1;
        if (!connection.polling.has_rma) {
            continue;
        }
        const std::size_t budget = tuning::bytes_per_progress - spent;
        if (connection.executor.has_request()) {
            spent += serve_requests(connection, budget, worker);
        } else if (!connection.assist.has_offer()) {
            continue;
        } else if (heartbeat_.is_spinning()) {
            // An application that calls progress only now and then has other uses for its core.
            spent += assist(connection, budget);
        }
        note_rma_work(connection);
        if (spent >= tuning::bytes_per_progress) {
            first_served_ = index;
            return;
        }
    }
}

std::size_t Poller::assist(InboundConnection& connection, std::size_t budget)
{
    const auto start = Clock::now();
    const std::size_t copied = connection.assist.assist(runtime_, budget);
    heartbeat_.note_copy(start);
    return copied;
}

void Poller::note_rma_work(InboundConnection& connection) noexcept
{
    connection.polling.has_had_work = true;
    if (unlikely(!connection.polling.requests_are_marked)) {
        mark(connection, Fifo::requests);
    }
}

bool Poller::swap_with(ProcessId peer, std::size_t budget)
{
    answer_doorbell();
    const auto offering = std::find_if(active_.begin(), active_.end(), [peer](const auto& each) {
        return each->polling.has_rma && each->initiator().process == peer &&
               each->assist.has_offer();
    });
    if (offering == active_.end()) {
        return false;
    }
    assist(**offering, budget);
    note_rma_work(**offering);
    return true;
}

// Requests often come in chains, each sent when the last has its response. Staying for the next
// saves checking its pages again, which takes longer than the round trip.
std::size_t Poller::serve_requests(InboundConnection& connection, std::size_t budget, Worker worker)
{
    chains_to_skip_ -= chains_to_skip_ != 0 ? 1 : 0;
    std::size_t weight = 0;
    if (worker == Worker::idle && heartbeat_.is_spinning() && chains_to_skip_ == 0 &&
        active_.size() == 1) {
        const auto end = Clock::now() + tuning::max_poll_for_requests;
        bool has_next_come = false;
        const auto await_next = [&] {
            const auto deadline = std::min(Clock::now() + tuning::poll_for_next_request, end);
            for (unsigned turn = 1; !connection.executor.has_request(); ++turn) {
                if (has_other_work(connection) || (turn % 16 == 0 && Clock::now() > deadline)) {
                    return false;
                }
            }
            return has_next_come = true;
        };
        weight = connection.executor.serve(runtime_.own_windows, budget, std::cref(await_next));
        chains_to_skip_ = has_next_come ? 0 : chains_skipped_after_a_miss;
    } else {
        // A quarter, so that one busy initiator leaves some for the others.
        weight = connection.executor.serve(runtime_.own_windows,
                                           std::min(budget, tuning::bytes_per_progress / 4));
    }
    heartbeat_.note_requests_served(weight / tuning::min_request_weight);
    return weight;
}

bool Poller::has_other_work(const InboundConnection& connection) const noexcept
{
    return connection.receiver.has_message() || connection.assist.has_offer() ||
           header_.doorbell.has_rung();
}

void Poller::serve_while_waiting()
{
    chains_to_skip_ = chains_skipped_after_a_miss;
    answer_doorbell();
    if (has_rma_) {
        serve_active(Worker::busy);
    }
    if (heartbeat_.is_due_after_poll()) {
        heartbeat_.beat();
    }
}

// A transient connection's initiator rings for all that it posts, so none of that can be missed.
void Poller::remove_idle_transients()
{
    has_rma_ = false;
    const auto leaves = [this](const std::shared_ptr<InboundConnection>& connection) {
        InboundConnection::Polling& polling = connection->polling;
        if (unlikely(connection->receiver.is_broken()) && connection->is_heard) {
            log(UCS_LOG_LEVEL_ERROR,
                "a peer wrote a malformed message, and is heard no more; look for stray writes");
            connection->stop_receiving();
        }
        if (polling.state == State::transient && !has_work(*connection)) {
            polling.state = State::inactive;
            return true;
        }
        has_rma_ |= polling.has_rma;
        return false;
    };
    active_.erase(std::remove_if(active_.begin(), active_.end(), leaves), active_.end());
    has_transients_ = active_.size() != residents_;
    ZIPC_ASSERT(residents_ <= active_.size() && residents_ <= tuning::max_polled_connections);
}

// An idle resident is unmarked, and stays for a grace period before it becomes transient.
void Poller::review(Clock::time_point now)
{
    if (now < next_review_) {
        return;
    }
    next_review_ = now + tuning::unmarking_grace / 4;
    for (const auto& connection : active_) {
        InboundConnection::Polling& polling = connection->polling;
        if (std::exchange(polling.has_had_work, false)) {
            polling.last_work = now;
            connection->control().echo.store(++reviews_, std::memory_order_relaxed);
        }
        if (polling.state != State::resident) {
            continue;
        }
        if (now - polling.last_work > tuning::idle_before_unmarking) {
            unmark(*connection, Fifo::messages, now);
            unmark(*connection, Fifo::requests, now);
        }
        if (!polling.messages_are_marked && !polling.requests_are_marked &&
            now - polling.last_unmarked >= tuning::unmarking_grace) {
            polling.state = State::transient;
            --residents_;
        }
    }
    remove_idle_transients();
}

// Requests stay marked, for UCP also arms an interface whose worker goes on polling.
bool Poller::arm()
{
    const auto has_message = [this] {
        answer_doorbell();
        return std::any_of(active_.begin(), active_.end(),
                           [](const auto& connection) { return connection->has_message(); });
    };
    // The clock comes first, so that the look below is the second one if that is due.
    const auto now = Clock::now();
    if (has_message()) {
        return false;
    }
    if (second_look_ && *second_look_ <= now) {
        second_look_.reset();
    }
    for (const auto& connection : active_) {
        unmark(*connection, Fifo::messages, now);
    }
    header_.sleep = ++sleeps_;
    __sync_synchronize();
    if (has_message()) {
        return false;
    }
    heartbeat_.stop();
    return true;
}

}  // namespace zipc::host
