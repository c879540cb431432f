#pragma once

#include "host/iface.h"
#include "host/outbox.h"
#include "uct/backlog.h"
#include "uct/endpoint_thunks.h"

namespace zipc::host {

// A connection to one interface of a peer.
class Endpoint : public uct::EndpointBase {
public:
    using RemoteKey = host::RemoteKey;
    using Target = host::Target;

    static Result<std::unique_ptr<Endpoint>> connect(Iface& iface, const IfaceAddress& peer);

    // Waits for a part that the owner holds: nothing is written after an endpoint has gone.
    ~Endpoint();

    ucs_status_t put(ConstBytes local, Target target)
    {
        return move<Direction::put>({const_cast<std::byte*>(local.data), local.size}, target);
    }
    ucs_status_t get(Bytes local, Target target) { return move<Direction::get>(local, target); }
    ucs_status_t put(uct::IoVector local, Target target, uct_completion_t* done)
    {
        return move<Direction::put>(local, target, done);
    }
    ucs_status_t get(uct::IoVector local, Target target, uct_completion_t* done)
    {
        return move<Direction::get>(local, target, done);
    }
    ssize_t put(uct::Packer pack, Target target);
    ucs_status_t get(uct::Unpacker unpack, std::size_t length, Target target,
                     uct_completion_t* done)
    {
        const auto in_place = [&](const std::byte* from) {
            unpack({from, length});
            mover().counters().add(Counter::mapped_get_bytes, length);
        };
        if (likely(is_clear_ && length <= Workbench::max_buffered) &&
            likely(mover().if_mapped(target, length, in_place))) {
            return UCS_OK;
        }
        return get_slowly(unpack, length, target, done);
    }

    // for_each_piece(visit) calls visit(local, handle, target) for each piece.
    template <typename ForEachPiece>
    ucs_status_t transfer_scattered(Direction direction, const ForEachPiece& for_each_piece,
                                    uct_completion_t* done)
    {
        stretches_.clear();
        for_each_piece([this](Bytes local, uct_mem_h, Target target) {
            stretches_.push_back({local, target});
            return UCS_OK;
        });
        return move_stretches(direction, done);
    }

    // With no `result`, the operation is posted.
    ucs_status_t apply(const Atomic& atomic, Target target, std::byte* result,
                       uct_completion_t* done)
    {
        return likely(is_clear_) && mover().try_fast_atomic(atomic, target, result)
                   ? UCS_OK
                   : apply_slowly(atomic, target, result, done);
    }

    ucs_status_t send(uct::AmId id, std::uint64_t header, ConstBytes payload)
    {
        const std::size_t length = sizeof(header) + payload.size;
        if (unlikely(raw(id) >= UCT_AM_ID_MAX || length > RingLayout::max_short)) {
            return refuse_message(id, length, RingLayout::max_short);
        }
        if (unlikely(holds_messages() || !outbox_.writer().has_room_for_short())) {
            return out_of_room(id);
        }
        std::byte* space = outbox_.writer().short_space();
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

    // Puts, gets and atomics keep their order anyway. This orders them against messages: later ones
    // wait for earlier transfers, and later transfers for the messages that may emulate some.
    void hold_later_operations();

    // One step toward the end of every transfer that the user has posted, with those in the queue
    // if callbacks may run. False if there is more to wait for. A callback may destroy the
    // endpoint.
    enum class Callbacks : bool { forbidden, allowed };
    [[nodiscard]] bool try_to_end_transfers(Callbacks callbacks);

    // Whether every put, get and atomic has ended.
    [[nodiscard]] bool try_to_flush();
    ucs_status_t take_unreported_failure() noexcept
    {
        return transfers_.ledger().take_unreported();
    }

    // False if resume() has something to do now.
    [[nodiscard]] bool may_sleep();

    ucs_status_t queue(uct_pending_req_t& request) noexcept
    {
        is_clear_ = false;
        return backlog_.add(request, refuses_nothing());
    }
    uct_pending_req_t* take_queued() noexcept
    {
        queue_awaits_ring_ = false;
        return backlog_.take();
    }
    [[nodiscard]] bool has_queue() const noexcept { return !backlog_.empty(); }

    // Has progress run the error handler if the receiver has gone.
    void check_peer() noexcept;
    [[nodiscard]] bool has_untold_loss() const noexcept
    {
        return !failed_ && !failure_due_ && receiver_is_gone();
    }

    // Runs completions, then queued requests while there is room, or reports that there never will
    // be.
    unsigned resume();

private:
    // What was last answered with UCS_ERR_NO_RESOURCE.
    enum class Refusal { message, transfer, fenced_transfer };

    Endpoint(Iface& iface, const IfaceAddress& peer, Outbox outbox, Line line)
        : EndpointBase(peer),
          iface_(iface),
          outbox_(std::move(outbox)),
          backlog_(iface.waiting(), *this),
          transfers_(iface.bench(), std::move(line))
    {
    }

    [[nodiscard]] Mover& mover() noexcept { return transfers_.mover(); }

    template <Direction direction>
    ucs_status_t move(Bytes local, Target target)
    {
        return likely(is_clear_) && likely(mover().try_fast_copy<direction>(local, target))
                   ? UCS_OK
                   : move_slowly(direction, local, target);
    }

    template <Direction direction>
    ucs_status_t move(uct::IoVector local, Target target, uct_completion_t* done)
    {
        if (unlikely(!is_clear_ || !local.is_one_piece()) ||
            may_join_a_batch(direction, local.first_piece(), target) ||
            (unlikely(!mover().try_fast_copy<direction>(local.first_piece(), target)) &&
             !mover().try_unshared_copy(direction, local.first_piece(), target))) {
            return move_slowly(direction, local, target, done);
        }
        iface_.bench().pace.lengthen_run(local.first_piece().size);
        return Transfers::may_end_with_its_call(direction, done) ? UCS_OK
                                                                 : complete_from_progress(*done);
    }

    [[nodiscard]] bool may_join_a_batch(Direction direction, Bytes local,
                                        Target target) const noexcept
    {
        const Pace& pace = iface_.bench().pace;
        return pace.may_batch_mapped(local.size) &&
               !pace.repeats(CopyGroup::written_by(direction, local, target));
    }

    template <typename Start>
    auto transfer(const Start& start) -> decltype(start());
    [[gnu::noinline]] ucs_status_t move_slowly(Direction direction, Bytes local, Target target);
    [[gnu::noinline]] ucs_status_t move_slowly(Direction direction, uct::IoVector local,
                                               Target target, uct_completion_t* done);
    [[gnu::noinline]] ucs_status_t get_slowly(uct::Unpacker unpack, std::size_t length,
                                              Target target, uct_completion_t* done);
    [[gnu::noinline]] ucs_status_t apply_slowly(const Atomic& atomic, Target target,
                                                std::byte* result, uct_completion_t* done);
    ucs_status_t move_stretches(Direction direction, uct_completion_t* done);
    std::optional<unsigned> run_completions();
    void take_stock() noexcept;

    [[nodiscard]] bool holds_messages() noexcept
    {
        return backlog_.blocks_new_work() || backlog_.is_out_of_turn() ||
               (unlikely(awaits_transfers_) && !pass_transfer_fence());
    }
    [[gnu::cold]] bool pass_transfer_fence() noexcept;
    [[nodiscard]] bool is_past_message_fence() noexcept;
    [[nodiscard]] bool queue_may_emulate() const noexcept
    {
        return !backlog_.empty() && (has_refused_emulation_ || !iface_.belongs_to_ucp());
    }
    [[nodiscard]] bool can_send() noexcept;
    [[nodiscard]] bool may_try_queue() noexcept;
    [[nodiscard]] bool refuses_nothing() noexcept;
    [[nodiscard]] bool is_idle() const noexcept
    {
        return transfers_.is_quiet() && transfers_.ledger().empty();
    }

    void publish(uct::AmId id, std::size_t length) noexcept
    {
        outbox_.publish(id, length);
        mover().counters().add(Counter::am_bytes, length);
        if (iface_.may_emulate_with(id)) {
            after_last_emulation_ = outbox_.writer().messages_sent();
        }
        if (unlikely(backlog_.is_running())) {
            backlog_.end_turn();
            if (awaited_messages_) {
                awaited_messages_ = after_last_emulation_;  // It may precede the fence.
            }
        }
    }

    [[nodiscard]] bool receiver_is_gone() const noexcept
    {
        return outbox_.receiver_closed() || !transfers_.owner().is_alive();
    }
    [[gnu::noinline]] ucs_status_t out_of_room(std::optional<uct::AmId> id) noexcept;
    [[gnu::cold]] ucs_status_t refuse_message(uct::AmId id, std::size_t length, std::size_t limit);
    [[gnu::cold]] ucs_status_t report_lost_messages();

    Iface& iface_;
    bool is_clear_ = true;  // Nothing is outstanding, queued or fenced, so the fast path is open.
    bool awaits_transfers_ = false;                  // Since a fence.
    std::optional<std::uint32_t> awaited_messages_;  // Likewise: how many must have been handled.
    std::uint32_t after_last_emulation_ = 0;  // The messages sent, up to the last that may emulate.
    bool has_refused_emulation_ = false;      // Since the queue was last empty.
    Refusal last_refusal_ = Refusal::message;
    bool queue_awaits_ring_ = false;
    bool failure_due_ = false;
    bool has_tried_queue_ = false;  // Since the failure became due.
    bool failed_ = false;           // The error handler has run.
    unsigned resumptions_ = 0;
    Outbox outbox_;
    uct::Backlog<Endpoint> backlog_;
    Transfers transfers_;
    std::vector<Stretch> stretches_;  // Of the operation being posted.
};

}  // namespace zipc::host
