#pragma once

#include "host/copy_group.h"
#include "host/pace.h"
#include "host/request_queue.h"

namespace zipc::host {

// What the transfers of one interface's endpoints share.
struct Workbench {
    static constexpr std::size_t max_buffered = RequestRing::max_length;

    Workbench(Runtime& shared_runtime, Errands& own_errands)
        : runtime(shared_runtime),
          errands(own_errands),
          pace(runtime.copier),
          pinner(runtime, counters)
    {
    }

    Counters counters;
    Runtime& runtime;
    Errands& errands;
    Pace pace;
    Pinner pinner;
    std::vector<std::byte> staging;
};

// One endpoint's puts, gets and atomics, past the fast path. It picks the path of each, and has
// them take effect in the order posted: an operation that would overtake another path waits for it.
class Transfers {
public:
    enum class Timing { at_once, may_batch };

    Transfers(Workbench& bench, Line line);
    Transfers(const Transfers&) = delete;
    Transfers& operator=(const Transfers&) = delete;
    ~Transfers() = default;

    // No stock transport ends a zero-copy get within its call, and programs rely on that: MPICH
    // fills in its request only after starting a rendezvous receive, and crashes if the callback
    // has run.
    static bool may_end_with_its_call(Direction direction, const uct_completion_t* done) noexcept
    {
        return direction == Direction::put || done == nullptr;
    }

    // Each of these gives a status as the UCT call of its kind does.
    ucs_status_t move_short(Direction direction, Bytes local, Target target);
    ssize_t put_packed(uct::Packer pack, Target target);
    ucs_status_t get_unpacked(uct::Unpacker unpack, std::size_t length, Target target,
                              uct_completion_t* done);
    ucs_status_t apply(const Atomic& atomic, Target target, std::byte* result,
                       uct_completion_t* done);

    // A refusal of any stretch refuses them all, before a byte moves.
    ucs_status_t move_zero_copy(Direction direction, std::vector<Stretch>& stretches,
                                uct_completion_t* done, Timing timing);

    // Does whatever can be done now, short of running completions.
    void advance();

    void complete_after_all(uct_completion_t& done, Ledger::Kind kind)
    {
        ledger_.open(&done, kind);
        seal();
    }

    // Ends every operation without waiting for the owner, unless it holds a part.
    void cancel();

    // For a flush of this endpoint alone.
    void wait_briefly() { static_cast<void>(requests_.wait_briefly()); }

    // Has the owner's service thread step in if its progress has stopped.
    void press_owner() noexcept { requests_.press(); }

    // Whether every byte posted so far has moved.
    [[nodiscard]] bool is_quiet() const noexcept
    {
        return requests_.is_idle() && group_.empty() && held_back_.empty();
    }
    // The same, but for requests that were cancelled.
    [[nodiscard]] bool is_over() const noexcept
    {
        return requests_.over() == requests_.sent() && group_.empty() && held_back_.empty();
    }
    [[nodiscard]] bool has_posted_put() const noexcept { return requests_.has_posted_put(); }
    [[nodiscard]] bool has_revoked_put() const noexcept { return requests_.has_revoked_put(); }
    [[nodiscard]] bool has_room() const noexcept { return !is_blocked() && requests_.has_room(0); }
    [[nodiscard]] bool owner_holds_a_part() const noexcept { return group_.team().is_out(); }
    [[nodiscard]] bool has_finished() const noexcept
    {
        return ledger_.has_finished(requests_.over());
    }

    [[nodiscard]] Mover& mover() noexcept { return mover_; }
    [[nodiscard]] Ledger& ledger() noexcept { return ledger_; }
    [[nodiscard]] const Ledger& ledger() const noexcept { return ledger_; }
    [[nodiscard]] Owner& owner() const noexcept { return line_.owner(); }

private:
    using Ticket = Ledger::Ticket;
    enum class Route { direct, served, wait };

    // What a piece could be copied together with: its operation's other pieces, or later
    // operations.
    enum class Company { none, siblings, run };

    // The rest of an operation that could not all go with its call.
    struct HeldBack {
        Ticket ticket;
        Direction direction;
        Bytes local;
        Address remote;
        std::shared_ptr<RemoteKey> key;
    };

    [[nodiscard]] bool is_blocked() const noexcept
    {
        return !held_back_.empty() || group_.is_busy();
    }
    [[nodiscard]] bool make_way();

    // A store that the initiator has begun cannot be taken back, and the initiator may be stopped
    // for any time. So an owner that can revoke a key at once does all the writing through it.
    static bool is_for_the_owner(Direction direction, const RemoteWindow& window) noexcept
    {
        return direction == Direction::put && unlikely(window.key().is_revocable);
    }
    Route route_for(Direction direction, const RemoteWindow& window, std::size_t length,
                    std::size_t max_served);
    void explain_served_path();
    bool is_clear_to_batch();
    bool is_worth_gathering(const RemoteWindow& window, std::size_t length);
    void take(Ticket ticket, Direction direction, Stretch& stretch, Company company);
    ucs_status_t serve_and_wait(Direction direction, Stretch stretch);
    ucs_status_t end_if_lone(uct_completion_t* done);
    void release_held_back();
    void seal() noexcept;

    Mover mover_;
    Workbench& bench_;
    const Line line_;
    Ledger ledger_;
    RequestQueue requests_;
    CopyGroup group_;
    std::deque<HeldBack> held_back_;
    std::uint64_t sent_before_last_piece_ = 0;
    unsigned pieces_served_in_a_row_ = 0;
    bool has_warned_ = false;
};

}  // namespace zipc::host
