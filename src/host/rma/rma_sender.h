#pragma once

#include "host/rma/path.h"
#include "host/rma/request_sender.h"
#include "host/rma/shared_copy.h"

#include <list>

namespace zipc::host {

// One endpoint's puts, gets and atomics, past the fast path. An operation is *posted* to the send
// queue (rma_post.cc), and later *issued* on the path that choose_path() names (rma_issue.cc).
// Operations take effect in the order of posting.
class RmaSender {
public:
    enum class Timing { at_once, may_batch };

    RmaSender(WorkerState& worker, const Connection& connection, DistanceMeter& distance,
              Counters& counters);
    RmaSender(const RmaSender&) = delete;
    RmaSender& operator=(const RmaSender&) = delete;
    ~RmaSender() = default;

    // No stock transport ends a zero-copy get within its call, and programs rely on that: MPICH
    // fills in its request only after starting a rendezvous receive, and crashes if the callback
    // has run.
    static bool may_end_with_its_call(Direction direction, const uct_completion_t* done) noexcept
    {
        return direction == Direction::put || done == nullptr;
    }

    // Each of these gives a status as the UCT call of its kind does.
    ucs_status_t put_short(Bytes local, Target target);
    ssize_t put_bcopy(uct::Packer pack, Target target);
    ucs_status_t get_short(Bytes local, Target target);
    ucs_status_t get_bcopy(uct::Unpacker unpack, std::size_t length, Target target,
                           uct_completion_t* done);
    ucs_status_t atomic(const Atomic& atomic, Target target, std::byte* result,
                        uct_completion_t* done);

    // A refusal of any piece refuses them all, before a byte moves.
    ucs_status_t zero_copy(Direction direction, Span<TransferPiece> pieces, uct_completion_t* done,
                           Timing timing);

    void start_operation() noexcept { access_.start_operation(); }

    // This logs the cause of a refusal. It may replace the target's key by one that lasts until the
    // next operation starts.
    ucs_status_t check(Target& target, std::size_t length);

    // Posts an entry that only waits for those before it.
    void complete_after_all(uct_completion_t& done, WorkKind kind);

    // A rendezvous send has begun. If the very next message makes us get from the same peer, that
    // peer is about to get from us too.
    void note_key_sent() noexcept { sent_key_at_ = worker_.messages_received; }
    [[nodiscard]] bool expects_swap(std::size_t length) noexcept
    {
        return length >= tuning::min_swapped_copy && sent_key_at_ &&
               worker_.messages_received - *sent_key_at_ <= 1 && distance_.should_stream(length) &&
               shared_copy_.is_allowed();
    }

    // Keeps later operations out of the batch of earlier ones.
    void fence() noexcept;

    // Does whatever can be done now, short of running completions.
    void advance();

    // Ends every operation without waiting for the target, unless it is copying a part.
    void cancel();

    // Whether every byte that was posted has moved.
    [[nodiscard]] bool has_moved_all() const noexcept
    {
        return has_issued_all() && requests_.is_idle();
    }

    // The same, but for requests that were cancelled.
    [[nodiscard]] bool has_ended_all() const noexcept
    {
        return has_issued_all() && requests_.ended() == requests_.sent();
    }
    [[nodiscard]] bool has_room() const noexcept
    {
        return has_issued_all() && requests_.has_room(0);
    }
    [[nodiscard]] bool has_posted_put() const noexcept
    {
        return requests_.has_posted_put() || !inline_data_.empty();
    }

    // Whether the oldest entry of the queue is ready for its completion.
    [[nodiscard]] bool has_finished() const noexcept
    {
        return queue_.completed() < final_issue_end() &&
               queue_[queue_.completed()].ring_requests_to_await <= requests_.ended();
    }

    // Whether nothing can be done until the target responds.
    [[nodiscard]] bool only_awaits_response() const noexcept
    {
        return requests_.awaits_response() && has_issued_all() && !has_finished();
    }

    [[nodiscard]] SendQueue& queue() noexcept { return queue_; }
    [[nodiscard]] const SendQueue& queue() const noexcept { return queue_; }
    [[nodiscard]] RequestSender& requests() noexcept { return requests_; }

private:
    // In the last two, the target is copying some of `batch_`. It may have to be issued again, so
    // nothing after it is issued meanwhile.
    enum class State { ready, sharing_copy, pulling };

    // The entries that were last copied together, from `first` up to the issued cursor.
    struct Batch {
        WorkIndex first{};
        std::size_t length = 0;
        std::size_t kernel_bytes = 0;
        int fault = 0;  // An errno, or `stale_key`.

        static constexpr int stale_key = -1;
    };

    // A copy of a key, for entries that outlast their call: the caller may release its own.
    struct KeptKey {
        KeptKey(const RemoteKey& original, WorkIndex user) noexcept : key(original), last_user(user)
        {
        }

        RemoteKey key;
        WorkIndex last_user;
    };

    // Entries before this will not be issued again.
    [[nodiscard]] WorkIndex final_issue_end() const noexcept
    {
        return state_ == State::ready ? queue_.issued() : batch_.first;
    }
    [[nodiscard]] bool has_issued_all() const noexcept
    {
        return final_issue_end() == queue_.posted();
    }

    // Posting
    ucs_status_t check(Target& target, Bytes local);
    ucs_status_t refuse(const Error& error, WindowId window = WindowId::none);
    [[nodiscard]] bool try_to_issue_all()
    {
        return has_issued_all() || (advance(), has_issued_all());
    }
    WorkIndex post(WorkKind kind, Direction direction, TransferPiece piece, Form form);
    WorkIndex post_issued();
    ucs_status_t put_inline(Bytes local, Target target, Form form);
    ucs_status_t await_short_get();
    ucs_status_t end_request(WorkIndex index, uct_completion_t* done);
    [[nodiscard]] bool should_wait_for_batch(const TransferPiece& piece, Range written);
    [[nodiscard]] bool is_worth_deferring(const TransferPiece& piece);
    void keep_keys_from(WorkIndex first);

    // Issuing
    void issue();
    [[nodiscard]] bool issue_oldest();
    Path path_for(const Operation& operation, const PeerMapping* mapping, const WorkRequest* tried);
    void mark_issued(std::size_t count) noexcept;
    [[nodiscard]] bool send_requests(WorkIndex index);
    void copy_batch(PeerMapping* mapping);
    [[nodiscard]] Pieces gather_batch();
    void end_batch(bool is_whole);
    void handle_failed_copy(WorkIndex index);
    [[gnu::cold]] void explain_served_path();

    WorkerState& worker_;
    const Connection& connection_;
    DistanceMeter& distance_;
    Counters& counters_;
    uct::AccessCheck<RemoteKey> access_;
    SendQueue queue_;
    RequestSender requests_;
    SharedCopy shared_copy_;

    State state_ = State::ready;
    Batch batch_;
    WorkIndex one_by_one_until_{};     // The end of a batch that failed.
    std::size_t unissued_length_ = 0;  // In bytes.
    std::list<KeptKey> kept_keys_;
    std::vector<std::byte> inline_data_;  // What the ring could not take of a short put.
    uct::Unpacker unpack_{};              // Of the buffered get that is being posted.
    Clock::duration short_get_patience_ = tuning::min_poll_for_short_get;
    std::optional<std::uint64_t> sent_key_at_;
    bool has_explained_served_path_ = false;
};

}  // namespace zipc::host
