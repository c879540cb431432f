#pragma once

#include <uct/api/uct.h>

#include <cstring>
#include <utility>

namespace zipc::uct {

// Requests that wait for an endpoint's resources, oldest first. They are linked through their own
// private bytes, so queueing cannot fail.
class PendingList {
public:
    struct Entry {
        uct_pending_req_t& request;
        bool has_fence_behind;
    };

    [[nodiscard]] bool empty() const noexcept { return head_ == nullptr; }

    void push_back(uct_pending_req_t& request) noexcept
    {
        write(request, {nullptr, false});
        if (empty()) {
            head_ = &request;
        } else {
            write(*tail_, {&request, read(*tail_).has_fence_behind});
        }
        tail_ = &request;
    }

    void push_front(Entry entry) noexcept
    {
        write(entry.request, {head_, entry.has_fence_behind});
        tail_ = empty() ? &entry.request : tail_;
        head_ = &entry.request;
    }

    // A request must be off the queue while its callback runs, since that may free or reuse it.
    Entry pop_front() noexcept
    {
        const Link link = read(*head_);
        return {*std::exchange(head_, link.next), link.has_fence_behind};
    }

    // The queue must not be empty.
    void put_fence_behind_last() noexcept { write(*tail_, {nullptr, true}); }

private:
    struct Link {
        uct_pending_req_t* next;
        bool has_fence_behind;
    };
    static_assert(sizeof(Link) <= UCT_PENDING_REQ_PRIV_LEN);

    static Link read(const uct_pending_req_t& request) noexcept
    {
        Link link{};
        std::memcpy(&link, request.priv, sizeof(link));
        return link;
    }

    static void write(uct_pending_req_t& request, Link link) noexcept
    {
        std::memcpy(request.priv, &link, sizeof(link));
    }

    uct_pending_req_t* head_ = nullptr;
    uct_pending_req_t* tail_ = nullptr;
};

}  // namespace zipc::uct
