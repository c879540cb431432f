#pragma once

#include <list>

namespace zipc::uct {

// The endpoints that an interface's progress must visit. Joining and leaving never allocate, and
// the callbacks that a visit runs may destroy any endpoint, the visited one included.
template <typename Endpoint>
class ProgressList {
    using List = std::list<Endpoint*>;

public:
    // An endpoint's own link, which it holds as a member.
    class Link {
    public:
        Link(ProgressList& list, Endpoint& holder)
            : list_(list), idle_{&holder}, link_(idle_.begin())
        {
        }
        Link(const Link&) = delete;
        Link& operator=(const Link&) = delete;
        ~Link()
        {
            leave();
            if (list_.visiting_ == *link_) {
                list_.visiting_ = nullptr;
            }
        }

        void join() noexcept { list_.listed_.splice(list_.listed_.end(), idle_); }

        void leave() noexcept
        {
            if (idle_.empty()) {
                idle_.splice(idle_.end(), list_.listed_, link_);
            }
        }

    private:
        ProgressList& list_;
        List idle_;
        const typename List::iterator link_;
    };

    [[nodiscard]] bool empty() const noexcept { return listed_.empty(); }

    [[nodiscard]] auto begin() const noexcept { return listed_.begin(); }
    [[nodiscard]] auto end() const noexcept { return listed_.end(); }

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
        for (std::size_t turns = listed_.size(); turns != 0 && !empty(); --turns) {
            visiting_ = listed_.front();
            listed_.splice(listed_.end(), listed_, listed_.begin());
            events += visit(*visiting_);
        }
        visiting_ = nullptr;
        return events;
    }

private:
    List listed_;
    Endpoint* visiting_ = nullptr;
};

}  // namespace zipc::uct
