#pragma once

#include "host/am/am_sender.h"
#include "host/iface.h"
#include "host/rma/mapped_rma.h"
#include "host/rma/rma_sender.h"
#include "uct/endpoint_thunks.h"
#include "uct/pending_queue.h"

namespace zipc::host {

// A connection to one interface of a peer. *Transfers* (puts, gets and atomics) keep their order,
// and so do messages. Only a fence orders one kind against the other.
class Endpoint : public uct::EndpointBase {
public:
    using RemoteKey = host::RemoteKey;
    using Target = host::Target;

    static Result<std::unique_ptr<Endpoint>> connect(Iface& iface, const IfaceAddress& peer);

    // Waits for a part that the target is copying: nothing is written after an endpoint has gone.
    ~Endpoint();

    ucs_status_t put(ConstBytes from, Target target)
    {
        const Bytes local{const_cast<std::byte*>(from.data), from.size};
        return likely(is_fast_path_open_) && likely(mapped_.try_copy<Direction::put>(local, target))
                   ? UCS_OK
                   : post_short(Direction::put, local, target);
    }
    ucs_status_t get(Bytes local, Target target)
    {
        return likely(is_fast_path_open_) && likely(mapped_.try_copy<Direction::get>(local, target))
                   ? UCS_OK
                   : post_short(Direction::get, local, target);
    }

    ucs_status_t put(uct::IoVector local, Target target, uct_completion_t* done)
    {
        return zero_copy<Direction::put>(local, target, done);
    }
    ucs_status_t get(uct::IoVector local, Target target, uct_completion_t* done)
    {
        return zero_copy<Direction::get>(local, target, done);
    }

    ssize_t put(uct::Packer pack, Target target);
    ucs_status_t get(uct::Unpacker unpack, std::size_t length, Target target,
                     uct_completion_t* done)
    {
        const auto in_place = [&](const std::byte* from) {
            unpack({from, length});
            counters_.add(Counter::mapped_get_bytes, length);
        };
        return likely(is_fast_path_open_ && length <= WorkerState::max_buffered) &&
                       likely(mapped_.try_access(target, length, in_place))
                   ? UCS_OK
                   : post_buffered_get(unpack, length, target, done);
    }

    // for_each_piece(visit) calls visit(local, handle, target) for each piece.
    template <typename ForEachPiece>
    ucs_status_t transfer_scattered(Direction direction, const ForEachPiece& for_each_piece,
                                    uct_completion_t* done)
    {
        pieces_.clear();
        for_each_piece([this](Bytes local, uct_mem_h, Target target) {
            pieces_.push_back({local, target});
            return UCS_OK;
        });
        return post_pieces(direction, {pieces_.data(), pieces_.size()}, done);
    }

    // With no `result`, the atomic fetches nothing.
    ucs_status_t apply(const Atomic& atomic, Target target, std::byte* result,
                       uct_completion_t* done)
    {
        return likely(is_fast_path_open_) && mapped_.try_atomic(atomic, target, result)
                   ? UCS_OK
                   : post_atomic(atomic, target, result, done);
    }

    ucs_status_t send(uct::AmId id, std::uint64_t header, ConstBytes payload)
    {
        const std::size_t length = sizeof(header) + payload.size;
        if (unlikely(raw(id) >= UCT_AM_ID_MAX || length > MessageRing::max_short)) {
            return refuse_message(id, length, MessageRing::max_short);
        }
        if (unlikely(holds_messages() || !am_.has_room_for_short())) {
            return defer_message(id);
        }
        std::byte* space = am_.short_space();
        std::memcpy(space, &header, sizeof(header));
        copy_small(space + sizeof(header), payload);
        publish(id, length);
        return UCS_OK;
    }
    ucs_status_t send(uct::AmId id, ConstBytes header, uct::IoVector payload);
    ssize_t send(uct::AmId id, uct::Packer pack);

    // Ends an operation that has nothing left to do, after all earlier ones.
    [[gnu::noinline]] ucs_status_t complete_from_progress(uct_completion_t& done);

    ucs_status_t flush(uct::FlushKind kind, uct_completion_t* done);
    ucs_status_t fence();

    // Later messages wait for earlier transfers, and later transfers for the earlier messages that
    // may stand for some.
    void hold_later_operations();

    // One step toward the end of every transfer that the user has posted, with the pending ones if
    // callbacks may run. False if there is more to wait for. A callback may destroy the endpoint.
    enum class Callbacks : bool { forbidden, allowed };
    [[nodiscard]] bool try_to_end_transfers(Callbacks callbacks);

    // Whether every transfer has ended.
    [[nodiscard]] bool try_to_flush();
    ucs_status_t take_unreported_failure() noexcept { return rma_.queue().take_unreported(); }

    // False if resume() has something to do now.
    [[nodiscard]] bool may_sleep();

    ucs_status_t queue(uct_pending_req_t& request) noexcept;
    uct_pending_req_t* take_queued() noexcept;
    [[nodiscard]] bool has_pending() const noexcept
    {
        return !pending_transfers_.empty() || !pending_messages_.empty();
    }

    // Has progress run the error handler if the receiver has gone.
    void check_peer() noexcept;
    [[nodiscard]] bool has_unreported_loss() const noexcept
    {
        return state_ == State::connected && receiver_is_gone();
    }

    // Runs completions, then pending requests while there is room, or reports that there never will
    // be.
    unsigned resume()
    {
        ++resumptions_;
        const bool is_waiting = rma_.only_awaits_response() && !has_pending() &&
                                state_ == State::connected && !is_time_to_look_at_target();
        return is_waiting ? 0 : resume_in_full();
    }

private:
    using PendingQueue = uct::PendingQueue<Endpoint>;
    using ListLink = uct::ProgressList<Endpoint>::Link;

    // Before 1.16, UCP never ends an atomic that it purges. So pending requests get their turn,
    // to fail by themselves, before the error handler runs.
    enum class State { connected, failing, pending_retried, failed };

    // Which queue is to take the operation that was last answered with UCS_ERR_NO_RESOURCE.
    enum class Deferral { message, transfer };

    Endpoint(Iface& iface, const IfaceAddress& peer, Connection connection);

    template <Direction direction>
    ucs_status_t zero_copy(uct::IoVector local, Target target, uct_completion_t* done)
    {
        if (unlikely(!is_fast_path_open_ || !local.is_one_piece())) {
            return post_zero_copy(direction, local, target, done);
        }
        const Bytes piece = local.first_piece();
        BatchPolicy& batching = iface_.worker_state().batching;
        const bool may_join_a_batch =
            batching.may_batch_mapped(piece.size) &&
            !batching.overlaps_last_write(WorkRequest::written_by(direction, piece, target));
        const bool is_copied = !may_join_a_batch &&
                               !(direction == Direction::get && rma_.expects_swap(piece.size)) &&
                               (likely(mapped_.try_copy<direction>(piece, target)) ||
                                mapped_.try_medium_copy(direction, piece, target));
        if (!is_copied) {
            return post_zero_copy(direction, local, target, done);
        }
        batching.lengthen_run(piece.size);
        // A key's later gets are no rendezvous, or one that its first get keeps from ending now.
        return RmaSender::may_end_with_its_call(direction, done) || target.key->note_get()
                   ? UCS_OK
                   : complete_from_progress(*done);
    }

    // Transfers that leave the fast path; see endpoint_rma.cc.
    template <typename Post>
    auto post_transfer(const Post& post) -> decltype(post());
    [[gnu::noinline]] ucs_status_t post_short(Direction direction, Bytes local, Target target);
    [[gnu::noinline]] ucs_status_t post_zero_copy(Direction direction, uct::IoVector local,
                                                  Target target, uct_completion_t* done);
    [[gnu::noinline]] ucs_status_t post_buffered_get(uct::Unpacker unpack, std::size_t length,
                                                     Target target, uct_completion_t* done);
    [[gnu::noinline]] ucs_status_t post_atomic(const Atomic& atomic, Target target,
                                               std::byte* result, uct_completion_t* done);
    ucs_status_t post_pieces(Direction direction, Span<TransferPiece> pieces,
                             uct_completion_t* done);

    // Messages; see endpoint_am.cc.
    [[nodiscard]] bool holds_messages() noexcept
    {
        return pending_messages_.blocks_new_work() ||
               (unlikely(messages_wait_for_transfers_) && !pass_fence_behind_transfers());
    }
    void publish(uct::AmId id, std::size_t length) noexcept
    {
        am_.publish(id, length);
        connection_.announce_message();
        counters_.add(Counter::am_bytes, length);
        ZIPC_TRACE("sent message %llu of %zu bytes", raw(id), length);
        if (iface_.may_emulate_with(id)) {
            after_last_emulation_ = am_.position();
            unfenced_link_.join();
            // UCP queues an emulated get while it connects, and loses a weak fence that follows it.
            // So later transfers always wait until the target has handled the get.
            if (abi::ucp_cannot_fail_gets && raw(id) == abi::ucp_emulated_get_id) {
                transfers_wait_for_ = after_last_emulation_;
                is_fast_path_open_ = false;
            }
        }
        if (unlikely(pending_messages_.is_running() || pending_transfers_.is_running())) {
            if (pending_messages_.is_running() && transfers_wait_for_) {
                transfers_wait_for_ = after_last_emulation_;  // It may precede the fence.
            }
            finish_running_request();
        }
    }
    [[gnu::noinline]] ucs_status_t defer_message(std::optional<uct::AmId> id) noexcept;
    [[gnu::cold]] ucs_status_t refuse_message(uct::AmId id, std::size_t length, std::size_t limit);
    [[gnu::cold]] ucs_status_t report_lost_messages();

    // Order, progress and failure; see endpoint.cc.
    [[gnu::cold]] bool pass_fence_behind_transfers() noexcept;
    [[nodiscard]] bool pass_fence_behind_messages() noexcept;
    void finish_running_request() noexcept
    {
        pending_transfers_.finish_running_request();
        pending_messages_.finish_running_request();
    }
    void update_state() noexcept;
    unsigned resume_in_full();
    // Not at every progress, since a look at its heartbeat reads the clock.
    [[nodiscard]] bool is_time_to_look_at_target() const noexcept { return resumptions_ % 16 == 0; }
    std::optional<unsigned> run_completions();
    std::optional<unsigned> run_pending_transfers();
    std::optional<unsigned> run_pending();
    [[nodiscard]] bool may_try_pending_messages() noexcept;
    [[nodiscard]] bool defers_nothing() noexcept;
    [[nodiscard]] bool can_send() noexcept
    {
        return state_ == State::failed || am_.has_room_for_long();
    }
    [[nodiscard]] bool is_failing() const noexcept
    {
        return state_ == State::failing || state_ == State::pending_retried;
    }
    [[nodiscard]] bool is_idle() const noexcept
    {
        return rma_.has_moved_all() && rma_.queue().empty();
    }
    [[nodiscard]] bool receiver_is_gone() const noexcept
    {
        return connection_.control().receiver_closed || !connection_.peer().is_alive();
    }

    Iface& iface_;
    const Connection connection_;
    Counters counters_;
    MappedRma mapped_;
    DistanceMeter distance_;
    AmSender am_;
    RmaSender rma_;

    State state_ = State::connected;
    bool is_fast_path_open_ = false;  // No transfer is outstanding, pending or behind a fence.

    // A transfer waits apart from messages, so that it needs no application at the target. One that
    // a fence holds behind messages waits among them, and so does a flush.
    PendingQueue pending_transfers_;
    PendingQueue pending_messages_;
    Deferral last_deferral_ = Deferral::message;
    bool pending_messages_need_room_ = false;
    bool has_pending_emulation_ = false;

    // What the last fence still holds back. UCP *emulates* some transfers with messages.
    bool messages_wait_for_transfers_ = false;
    std::optional<AmSender::Position> transfers_wait_for_;
    AmSender::Position after_last_emulation_{};

    ListLink progress_link_;
    ListLink unfenced_link_;
    unsigned resumptions_ = 0;
    std::size_t last_packed_length_ = 0;
    std::vector<TransferPiece> pieces_;  // Of the operation being posted.
};

}  // namespace zipc::host
