#pragma once

#include "uct/pending_list.h"
#include "uct/progress_list.h"

#include <optional>

namespace zipc::uct {

// The requests that UCX has handed an endpoint after UCS_ERR_NO_RESOURCE, for progress to retry.
template <typename Endpoint>
class PendingQueue {
public:
    static constexpr unsigned max_turns = 256;

    explicit PendingQueue(const ProgressList<Endpoint>& list) noexcept : list_(list) {}

    [[nodiscard]] bool empty() const noexcept { return requests_.empty(); }

    [[nodiscard]] bool is_running() const noexcept { return running_; }

    // The running request has had its turn. What its callbacks post goes behind the others.
    void finish_running_request() noexcept { running_ = false; }

    // A new operation must not overtake queued ones.
    [[nodiscard]] bool blocks_new_work() const noexcept { return !empty() && !running_; }

    // Gives UCS_ERR_BUSY if the request could go ahead at once.
    ucs_status_t add(uct_pending_req_t& request, bool endpoint_is_ready) noexcept
    {
        if (empty() && endpoint_is_ready) {
            return UCS_ERR_BUSY;
        }
        requests_.push_back(request);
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

    struct Run {
        unsigned turns;
        bool was_refused;  // The last request, which is the oldest in the queue again.
    };

    // Runs a bounded number of requests while is_ready(). Gives nothing if one of them destroyed
    // the endpoint. Only a visit of the progress list may call it.
    template <typename IsReady, typename OnFence>
    std::optional<Run> run(const IsReady& is_ready, const OnFence& on_fence)
    {
        const ProgressList<Endpoint>& list = list_;
        unsigned turns = 0;
        for (; turns < max_turns && !empty() && is_ready(); ++turns) {
            const PendingList::Entry entry = requests_.pop_front();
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
                return Run{turns, true};
            }
        }
        return Run{turns, false};
    }

private:
    PendingList requests_;
    bool running_ = false;
    const ProgressList<Endpoint>& list_;
};

}  // namespace zipc::uct
