#pragma once

#include <list>

namespace zipc::uct {

// The endpoints that an interface's progress must visit. Joining and leaving never allocate, and
// the callbacks that a visit runs may destroy any endpoint, the visited one included.
template <typename Endpoint>
class WaitingList {
    using List = std::list<Endpoint*>;

public:
    // An endpoint's own link, which it holds as a member.
    class Ticket {
    public:
        Ticket(WaitingList& list, Endpoint& holder)
            : list_(list), idle_{&holder}, link_(idle_.begin())
        {
        }
        Ticket(const Ticket&) = delete;
        Ticket& operator=(const Ticket&) = delete;
        ~Ticket()
        {
            leave();
            if (list_.visiting_ == *link_) {
                list_.visiting_ = nullptr;
            }
        }

        void join() noexcept { list_.waiting_.splice(list_.waiting_.end(), idle_); }

        void leave() noexcept
        {
            if (idle_.empty()) {
                idle_.splice(idle_.end(), list_.waiting_, link_);
            }
        }

    private:
        WaitingList& list_;
        List idle_;
        const typename List::iterator link_;
    };

    [[nodiscard]] bool empty() const noexcept { return waiting_.empty(); }

    [[nodiscard]] auto begin() const noexcept { return waiting_.begin(); }
    [[nodiscard]] auto end() const noexcept { return waiting_.end(); }

    // During a visit: whether the visited endpoint still exists.
    [[nodiscard]] bool visited_survives() const noexcept { return visiting_ != nullptr; }

    // Calls resume() on each waiting endpoint in turn, and returns the sum of their events.
    [[gnu::noinline]] unsigned resume_all()
    {
        return visit_all([](Endpoint& endpoint) { return endpoint.resume(); });
    }

    // The same with another call.
    template <typename Visit>
    unsigned visit_all(const Visit& visit)
    {
        unsigned events = 0;
        for (std::size_t turns = waiting_.size(); turns != 0 && !empty(); --turns) {
            visiting_ = waiting_.front();
            waiting_.splice(waiting_.end(), waiting_, waiting_.begin());
            events += visit(*visiting_);
        }
        visiting_ = nullptr;
        return events;
    }

private:
    List waiting_;
    Endpoint* visiting_ = nullptr;
};

}  // namespace zipc::uct
