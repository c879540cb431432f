#pragma once

#include "uct/pending_queue.h"
#include "uct/waiting_list.h"

#include <optional>

namespace zipc::uct {

// What an endpoint has left for progress to do: its queued requests, and its place on the
// interface's waiting list.
template <typename Endpoint>
class Backlog {
public:
    static constexpr unsigned max_turns = 256;

    Backlog(WaitingList<Endpoint>& list, Endpoint& endpoint) : list_(list), ticket_(list, endpoint)
    {
    }

    [[nodiscard]] bool empty() const noexcept { return requests_.empty(); }

    [[nodiscard]] bool is_running() const noexcept { return running_; }

    // The running request has had its turn. What its callbacks post goes behind the others.
    void end_turn() noexcept { running_ = false; }

    // A new operation must not overtake queued ones.
    [[nodiscard]] bool blocks_new_work() const noexcept { return !empty() && !running_; }

    // Gives UCS_ERR_BUSY if the request could go ahead at once.
    ucs_status_t add(uct_pending_req_t& request, bool endpoint_is_ready) noexcept
    {
        if (empty() && endpoint_is_ready) {
            return UCS_ERR_BUSY;
        }
        requests_.push_back(request);
        ask_for_progress();
        return UCS_OK;
    }

    uct_pending_req_t* take() noexcept
    {
        return empty() ? nullptr : &requests_.pop_front().request;
    }

    // A fence that is asked for while requests are queued lies behind them. run() reports it once
    // the last of them has been posted.
    void note_fence() noexcept
    {
        if (!empty()) {
            requests_.put_fence_behind_last();
        }
    }

    void ask_for_progress() noexcept { ticket_.join(); }
    void rest() noexcept { ticket_.leave(); }

    // Runs a bounded number of requests while is_ready(). Gives their number, or nothing if one of
    // them destroyed the endpoint.
    template <typename IsReady, typename OnFence>
    std::optional<unsigned> run(const IsReady& is_ready, const OnFence& on_fence)
    {
        const WaitingList<Endpoint>& list = list_;
        unsigned turns = 0;
        for (; turns < max_turns && !empty() && is_ready(); ++turns) {
            const PendingQueue::Entry entry = requests_.pop_front();
            running_ = true;
            const ucs_status_t status = entry.request.func(&entry.request);
            if (!list.visited_survives()) {
                return std::nullopt;
            }
            running_ = false;
            if (status != UCS_OK) {
                requests_.push_front(entry);
            } else if (entry.has_fence_behind) {
                on_fence();
            }
            if (UCS_STATUS_IS_ERR(status)) {
                break;
            }
        }
        return turns;
    }

private:
    PendingQueue requests_;
    bool running_ = false;
    const WaitingList<Endpoint>& list_;
    typename WaitingList<Endpoint>::Ticket ticket_;
};

}  // namespace zipc::uct
