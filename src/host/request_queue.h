#pragma once

#include "host/atomics.h"
#include "host/errands.h"
#include "host/ledger.h"
#include "host/line.h"
#include "host/remote_key.h"
#include "uct/io_vector.h"

namespace zipc::host {

// The initiator's side of the served path. Only this side ever writes to the local buffers, when it
// collects an answer.
class RequestQueue {
public:
    using Ticket = Ledger::Ticket;

    // Up to here, two copies by way of a polling owner take less time than the kernel's one.
    static constexpr std::size_t max_served_by_choice = 8 * KiB;

    RequestQueue(Node& node, const Line& line, Ledger& ledger, Counters& counters,
                 Errands& errands) noexcept
        : node_(node), line_(line), ledger_(ledger), counters_(counters), errands_(errands)
    {
    }

    [[nodiscard]] std::uint64_t sent() const noexcept { return sent_; }
    [[nodiscard]] std::uint64_t over() const noexcept { return std::max(collected_, disowned_); }
    [[nodiscard]] bool is_idle() const noexcept { return collected_ == sent_; }
    [[nodiscard]] bool has_room(std::size_t length) const noexcept
    {
        return sent_ - collected_ < RequestRing::slot_count &&
               (length <= RequestRing::max_inline ||
                bulk_start(length) + length - bulk_freed_ <= RequestRing::bulk_size);
    }

    // Looks at the answers only if it must: that takes the slots' cache lines from the owner.
    [[nodiscard]] bool make_room(std::size_t length)
    {
        return has_room(length) || wait_for_room(length);
    }

    // Each needs room. A get with an unpacker has no local address.
    void move(Ticket ticket, Direction direction, Bytes local, Target target,
              uct::Unpacker unpack = {});
    void apply(Ticket ticket, const Atomic& atomic, Target target, std::byte* result);

    // Sends as much of a transfer of any length as there is room for, and leaves the rest.
    void move_what_fits(Ticket ticket, Direction direction, Stretch& stretch);

    // The same for a put through a revocable key, which only the owner may carry out. A long one is
    // pulled, and stays in the stretch until that is done: call again with it until it is empty.
    void put_revocably(Ticket ticket, Stretch& stretch);

    // Whether some put that ended with its call has yet to land.
    [[nodiscard]] bool has_posted_put() const noexcept
    {
        return collected_ < after_last_posted_put_;
    }

    // Whether the owner has refused a put because it had revoked the key.
    [[nodiscard]] bool has_revoked_put() const noexcept { return has_revoked_put_; }

    // Takes in the answers so far. If the owner has gone, the other requests fail.
    void collect()
    {
        if (!is_idle()) {
            collect_some();
        }
    }

    // Whether the few requests under way were answered within the time that a polling owner needs.
    [[nodiscard]] bool wait_briefly();

    // The same for any number of them.
    [[nodiscard]] bool wait_for_all();

    // Makes sure that someone will serve the requests.
    void press() noexcept;

    // The operations end now, with this status. Their requests are withdrawn, unless the owner has
    // begun on one. Posted ones have ended already, and are still served.
    void disown(ucs_status_t status) noexcept;

private:
    struct Awaited {
        Ticket ticket;
        RequestRing::Verb verb;
        Range remote;
        std::byte* result;
        uct::Unpacker unpack;
        std::uint64_t bulk_end;
        WindowId window = WindowId::none;
        bool is_revocable = false;
    };

    // An endpoint has one at a time, since later operations wait behind its stretch.
    struct Pull {
        Ticket ticket;
        std::uint64_t position;
        ucs_status_t status;
    };

    // Long data never wraps around the end.
    [[nodiscard]] std::uint64_t bulk_start(std::size_t length) const noexcept
    {
        const std::size_t left = RequestRing::bulk_size - bulk_used_ % RequestRing::bulk_size;
        return left < length ? bulk_used_ + left : bulk_used_;
    }
    [[nodiscard]] RequestRing::Slot& slot_at(std::uint64_t position) const noexcept
    {
        return line_.layout().requests.slots[position % RequestRing::slot_count];
    }
    [[nodiscard]] std::byte* data_of(std::uint64_t position, const Awaited& awaited) const noexcept;
    [[nodiscard]] bool may_publish(Ticket ticket);
    // Field by field: copying a whole entry would wait for its separate stores.
    const Awaited& note_awaited(Ticket ticket, RequestRing::Verb verb, Range remote,
                                std::byte* result, uct::Unpacker unpack) noexcept
    {
        Awaited& awaited = awaited_[sent_ % RequestRing::slot_count];
        awaited.ticket = ticket;
        awaited.verb = verb;
        awaited.remote = remote;
        awaited.result = result;
        awaited.unpack = unpack;
        awaited.bulk_end = bulk_used_;
        return awaited;
    }
    void publish(Target target);
    template <typename Condition>
    bool spin_for(Clock::duration patience, const Condition& is_met);
    bool wait_for_room(std::size_t length);
    void collect_some();
    void deliver(const Awaited& awaited, std::uint64_t position);
    [[nodiscard]] Error explain(ucs_status_t status, const Awaited& awaited) const;

    Node& node_;
    const Line& line_;
    Ledger& ledger_;
    Counters& counters_;
    Errands& errands_;
    std::uint64_t sent_ = 0;
    std::uint64_t collected_ = 0;
    std::uint64_t disowned_ = 0;
    std::uint64_t bulk_used_ = 0;
    std::uint64_t bulk_freed_ = 0;
    std::uint64_t after_last_posted_put_ = 0;
    std::optional<Pull> pull_;
    bool is_cut_ = false;
    bool has_revoked_put_ = false;
    std::vector<Awaited> awaited_;  // By slot, once there has been a request.
};

}  // namespace zipc::host
