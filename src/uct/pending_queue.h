#pragma once

#include <uct/api/uct.h>

#include <cstring>

namespace zipc::uct {

// Requests that wait for an endpoint's resources, oldest first. They are linked through their own
// private bytes, so queueing cannot fail.
class PendingQueue {
public:
    [[nodiscard]] bool empty() const noexcept { return head_ == nullptr; }

    void push_back(uct_pending_req_t& request) noexcept
    {
        link(request, nullptr);
        if (empty()) {
            head_ = &request;
        } else {
            link(*tail_, &request);
        }
        tail_ = &request;
    }

    void push_front(uct_pending_req_t& request) noexcept
    {
        link(request, head_);
        tail_ = empty() ? &request : tail_;
        head_ = &request;
    }

    // A request must be off the queue while its callback runs, since that may free or reuse it.
    uct_pending_req_t& pop_front() noexcept
    {
        uct_pending_req_t& request = *head_;
        Link next{};
        std::memcpy(&next, request.priv, sizeof(next));
        head_ = next.request;
        return request;
    }

private:
    struct Link {
        uct_pending_req_t* request;
    };

    static void link(uct_pending_req_t& request, uct_pending_req_t* next) noexcept
    {
        const Link link{next};
        std::memcpy(request.priv, &link, sizeof(link));
    }

    uct_pending_req_t* head_ = nullptr;
    uct_pending_req_t* tail_ = nullptr;
};

}  // namespace zipc::uct
