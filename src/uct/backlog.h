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

    [[nodiscard]] bool empty() const noexcept { return requests_.empty() && passed_.empty(); }

    [[nodiscard]] bool is_running() const noexcept { return running_; }

    // The running request has had its turn. What its callbacks post goes behind the others.
    void end_turn() noexcept { running_ = false; }

    // A new operation must not overtake queued ones.
    [[nodiscard]] bool blocks_new_work() const noexcept { return !empty() && !running_; }

    // Whether the running request has overtaken some, in run_past_refusals().
    [[nodiscard]] bool is_out_of_turn() const noexcept { return !passed_.empty(); }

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
        requests_.prepend(passed_);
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

    // Runs the requests in order, but goes on past one that is refused if may_pass() says so. That
    // one keeps its place. False if a request destroyed the endpoint.
    template <typename MayPass>
    [[nodiscard]] bool run_past_refusals(const MayPass& may_pass)
    {
        const WaitingList<Endpoint>& list = list_;
        for (bool goes_on = true; goes_on && !requests_.empty();) {
            const PendingQueue::Entry entry = requests_.pop_front();
            running_ = true;
            const ucs_status_t status = entry.request.func(&entry.request);
            if (!list.visited_survives()) {
                return false;
            }
            running_ = false;
            if (status == UCS_INPROGRESS) {
                requests_.push_front(entry);
            } else if (status != UCS_OK) {
                passed_.push_back(entry.request);
                goes_on = may_pass();
            }
        }
        requests_.prepend(passed_);
        return true;
    }

private:
    PendingQueue passed_;  // Older than the others. Empty outside run_past_refusals().
    PendingQueue requests_;
    bool running_ = false;
    const WaitingList<Endpoint>& list_;
    typename WaitingList<Endpoint>::Ticket ticket_;
};

}  // namespace zipc::uct
