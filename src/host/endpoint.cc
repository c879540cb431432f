#include "host/endpoint.h"

#include <thread>

namespace zipc::host {

Result<std::unique_ptr<Endpoint>> Endpoint::connect(Iface& iface, const IfaceAddress& peer)
{
    auto owner = iface.node().owner(peer.process);
    if (!owner) {
        return owner.error();
    }
    auto outbox = Outbox::open(**owner, peer.iface, iface.node().timeout());
    if (!outbox) {
        return outbox.error();
    }
    auto line = Line::open(iface.node(), std::move(*owner), peer.iface);
    if (!line) {
        return line.error();
    }
    return std::unique_ptr<Endpoint>(
        new Endpoint(iface, peer, std::move(*outbox), std::move(*line)));
}

Endpoint::~Endpoint()
{
    guarded([this] {
        while (transfers_.cancel(), transfers_.owner_holds_a_part()) {
            std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
        while (transfers_.has_finished()) {
            transfers_.ledger().complete_oldest();
        }
    });
}

// Every put, get and atomic that leaves the fast path starts here.
template <typename Start>
auto Endpoint::transfer(const Start& start) -> decltype(start())
{
    if (backlog_.blocks_new_work() || !is_past_message_fence()) {
        return UCS_ERR_NO_RESOURCE;
    }
    is_clear_ = false;
    const auto result = start();
    if (result != UCS_ERR_NO_RESOURCE) {
        backlog_.end_turn();
    }
    take_stock();
    return result;
}

void Endpoint::take_stock() noexcept
{
    if (!is_idle()) {
        backlog_.ask_for_progress();
    }
    if (unlikely(transfers_.ledger().has_unreported())) {
        iface_.note_unreported_failure();
    }
    is_clear_ = transfers_.is_quiet() && backlog_.empty() && !awaited_messages_;
}

ucs_status_t Endpoint::move_slowly(Direction direction, Bytes local, Target target)
{
    if (is_clear_ && mover().try_unshared_copy(direction, local, target)) {
        return UCS_OK;
    }
    return transfer([&] { return transfers_.move_short(direction, local, target); });
}

ucs_status_t Endpoint::move_slowly(Direction direction, uct::IoVector local, Target target,
                                   uct_completion_t* done)
{
    // As a whole first, or a length that overflows would be cut into no end of pieces.
    if (!local.is_one_piece()) {
        if (const auto status = mover().check(target, local.length()); status != UCS_OK) {
            return status;
        }
    }
    stretches_.clear();
    static_cast<void>(local.for_each_piece([&](Bytes piece, std::size_t offset, uct_mem_h) {
        stretches_.push_back({piece, {target.address + offset, target.key}});
        return UCS_OK;
    }));
    return move_stretches(direction, done);
}

ucs_status_t Endpoint::move_stretches(Direction direction, uct_completion_t* done)
{
    // A batch has no order within it, and a fence may lie anywhere among queued operations.
    const bool may_batch =
        iface_.runtime().settings.batch && !(awaits_transfers_ && backlog_.is_running());
    return transfer([&] {
        return transfers_.move_zero_copy(
            direction, stretches_, done,
            may_batch ? Transfers::Timing::may_batch : Transfers::Timing::at_once);
    });
}

ucs_status_t Endpoint::complete_from_progress(uct_completion_t& done)
{
    transfers_.complete_after_all(done, Ledger::Kind::transfer);
    backlog_.ask_for_progress();
    return UCS_INPROGRESS;
}

ssize_t Endpoint::put(uct::Packer pack, Target target)
{
    // The length is known only afterwards, so packing in place needs room for the longest.
    std::size_t length = 0;
    if (is_clear_ && mover().if_mapped(target, Workbench::max_buffered,
                                       [&](std::byte* to) { length = pack(to); })) {
        mover().counters().add(Counter::mapped_put_bytes, length);
        return static_cast<ssize_t>(length);
    }
    return transfer([&] { return transfers_.put_packed(pack, target); });
}

ucs_status_t Endpoint::get_slowly(uct::Unpacker unpack, std::size_t length, Target target,
                                  uct_completion_t* done)
{
    return transfer([&] { return transfers_.get_unpacked(unpack, length, target, done); });
}

// From 1.16, UCP aborts the process if the call of an atomic fails. So the failure goes to its
// completion or, if there is none, to the next flush.
ucs_status_t Endpoint::apply_slowly(const Atomic& atomic, Target target, std::byte* result,
                                    uct_completion_t* done)
{
    return transfer([&] {
        const ucs_status_t status = transfers_.apply(atomic, target, result, done);
        if (likely(!UCS_STATUS_IS_ERR(status) || status == UCS_ERR_NO_RESOURCE)) {
            return status;
        }
        if (done != nullptr) {
            return uct::fail_from_progress(*this, *done, status);
        }
        transfers_.ledger().fail(Ledger::Ticket::posted, status);
        return result == nullptr ? UCS_OK : UCS_INPROGRESS;
    });
}

ucs_status_t Endpoint::send(uct::AmId id, ConstBytes header, uct::IoVector payload)
{
    const std::size_t length = header.size + std::min(payload.length(), SIZE_MAX / 2);
    if (unlikely(raw(id) >= UCT_AM_ID_MAX || length > RingLayout::max_long)) {
        return refuse_message(id, length, RingLayout::max_long);
    }
    RingWriter& writer = outbox_.writer();
    const bool is_short = length <= RingLayout::max_short;
    if (holds_messages() ||
        !(is_short ? writer.has_room_for_short() : writer.has_room_for_long())) {
        return out_of_room();
    }
    std::byte* space = is_short ? writer.short_space() : writer.long_space();
    copy_small(space, header);
    const ucs_status_t status =
        payload.for_each_piece([&](Bytes piece, std::size_t offset, uct_mem_h) {
            copy_small(space + header.size + offset, {piece.data, piece.size});
            return UCS_OK;
        });
    publish(id, length);
    return status;
}

ssize_t Endpoint::send(uct::AmId id, uct::Packer pack)
{
    RingWriter& writer = outbox_.writer();
    if (unlikely(holds_messages() || !writer.has_room_for_long())) {
        return out_of_room();
    }
    const std::size_t length = pack(writer.long_space());
    if (unlikely(raw(id) >= UCT_AM_ID_MAX || length > RingLayout::max_long)) {
        return refuse_message(id, length, RingLayout::max_long);
    }
    if (length <= RingLayout::max_short) {
        std::memcpy(writer.short_space(), writer.long_space(), length);
    }
    publish(id, length);
    return static_cast<ssize_t>(length);
}

ucs_status_t Endpoint::flush(uct::FlushKind kind, uct_completion_t* done)
{
    const bool cancels = kind == uct::FlushKind::cancel;
    iface_.bench().pace.note_pause();
    if (cancels) {
        transfers_.cancel();
        static_cast<void>(take_unreported_failure());
    } else if (!is_clear_) {
        transfers_.wait_briefly();
    }
    const bool is_flushed = try_to_flush();
    if (!cancels && backlog_.blocks_new_work()) {
        return out_of_room();
    }
    backlog_.end_turn();
    if (!is_flushed) {
        if (done != nullptr) {
            transfers_.complete_after_all(*done, Ledger::Kind::flush);
        }
        return UCS_INPROGRESS;
    }
    // A receiver that closed in good order has chosen to leave the rest unread.
    if (!cancels && !transfers_.owner().is_alive() && !outbox_.receiver_closed() &&
        !outbox_.writer().is_drained()) {
        return report_lost_messages();
    }
    __sync_synchronize();
    return take_unreported_failure();
}

bool Endpoint::try_to_flush()
{
    if (likely(is_clear_ && transfers_.ledger().empty())) {
        return true;
    }
    transfers_.advance();
    transfers_.press_owner();
    take_stock();
    return transfers_.is_over() && transfers_.ledger().empty();
}

void Endpoint::hold_later_operations()
{
    if (!is_clear_) {
        transfers_.advance();
    }
    if (!backlog_.empty() || !outbox_.writer().is_drained()) {
        awaited_messages_ = outbox_.writer().messages_sent();
        is_clear_ = false;
    }
    awaits_transfers_ = !backlog_.empty() || !transfers_.is_quiet();
}

// A fence stays while requests are queued, since it may lie behind any of them.

bool Endpoint::pass_transfer_fence() noexcept
{
    const bool passes = transfers_.is_quiet();
    awaits_transfers_ = !passes || !backlog_.empty();
    return passes;
}

bool Endpoint::is_past_message_fence() noexcept
{
    if (likely(!awaited_messages_)) {
        return true;
    }
    if (!outbox_.writer().has_handled(*awaited_messages_) && !receiver_is_gone()) {
        return false;
    }
    if (backlog_.empty()) {
        awaited_messages_.reset();
    }
    return true;
}

bool Endpoint::can_send() noexcept
{
    return failed_ || outbox_.writer().has_room_for_long();
}

// Whether the oldest queued request has a chance. Unless it has shown itself to be a message, it
// must not wait for the peer's application to read any.
bool Endpoint::may_try_queue() noexcept
{
    queue_awaits_ring_ = queue_awaits_ring_ && !can_send();
    return !queue_awaits_ring_ && is_past_message_fence() && transfers_.has_room();
}

// Whether every kind of operation would go ahead, or fail, were it not for the queue.
bool Endpoint::refuses_nothing() noexcept
{
    return can_send() && may_try_queue() && transfers_.is_quiet();
}

bool Endpoint::may_sleep()
{
    const bool was_idle = is_idle();
    transfers_.advance();
    transfers_.press_owner();
    const bool has_news = transfers_.has_finished() || (!was_idle && is_idle()) || failure_due_;
    return !has_news && (backlog_.empty() ? !was_idle : !refuses_nothing());
}

void Endpoint::check_peer() noexcept
{
    if (has_untold_loss()) {
        failure_due_ = true;
        backlog_.ask_for_progress();
    }
}

// Gives the number of events, or nothing if a completion destroyed the endpoint. Returning that
// through memory would take longer than all else here.
[[gnu::always_inline]] inline std::optional<unsigned> Endpoint::run_completions()
{
    constexpr unsigned max_completions = 256;
    constexpr unsigned resumptions_per_look = 16;  // At the owner's pulse, which takes a clock.
    if (is_idle()) {
        return 0;
    }
    const auto& waiting = iface_.waiting();
    transfers_.advance();
    if (++resumptions_ % resumptions_per_look == 0) {
        transfers_.press_owner();
    }
    unsigned events = 0;
    for (; events < max_completions && transfers_.has_finished(); ++events) {
        transfers_.ledger().complete_oldest();
        if (!waiting.visited_survives()) {
            return std::nullopt;
        }
    }
    if (unlikely(!transfers_.owner().is_alive())) {
        check_peer();
    }
    // Becoming idle is an event for whoever polls a flush, though no completion was asked for.
    return std::max(events, is_idle() ? 1U : 0U);
}

unsigned Endpoint::resume()
{
    const std::optional<unsigned> completions = run_completions();
    if (!completions) {
        return 1;
    }
    if (!backlog_.empty() && !outbox_.writer().has_room_for_long()) {
        check_peer();
    }
    // Before 1.16, UCP never ends an atomic that it purges. So the queue gets to fail by itself
    // first.
    const bool is_ending = failure_due_ && transfers_.ledger().empty();
    if (is_ending && (backlog_.empty() || has_tried_queue_)) {
        failure_due_ = false;
        failed_ = true;
        const bool is_uneventful =
            outbox_.writer().is_drained() || (outbox_.receiver_closed() && backlog_.empty());
        call_error_handler(is_uneventful ? UCS_ERR_CONNECTION_RESET : report_lost_messages());
        return *completions + 1;
    }
    const std::optional<unsigned> turns = backlog_.run([this] { return may_try_queue(); });
    if (!turns) {
        return *completions + 1;
    }
    has_tried_queue_ = has_tried_queue_ || (is_ending && *turns < decltype(backlog_)::max_turns);
    if (backlog_.empty() && !failure_due_ && is_idle()) {
        backlog_.rest();
    }
    take_stock();
    return *completions + *turns;
}

// UCP 1.13 aborts on most errors from a send, so the loss of the receiver is first told to the
// error handler, from progress. Only after that do sends fail.
ucs_status_t Endpoint::out_of_room() noexcept
{
    if (failed_) {
        return UCS_ERR_CONNECTION_RESET;
    }
    queue_awaits_ring_ = queue_awaits_ring_ || backlog_.is_running();
    check_peer();
    return UCS_ERR_NO_RESOURCE;
}

ucs_status_t Endpoint::refuse_message(uct::AmId id, std::size_t length, std::size_t limit)
{
    mover().counters().add(Counter::refused_operations);
    return report(failure(UCS_ERR_INVALID_PARAM,
                          "active message id %llu or length %zu is out of range; "
                          "keep ids below %lu and this kind of message within %zu bytes",
                          raw(id), length, UCT_AM_ID_MAX, limit));
}

ucs_status_t Endpoint::report_lost_messages()
{
    if (std::exchange(loss_reported_, true)) {
        return UCS_ERR_CONNECTION_RESET;
    }
    return report(failure(UCS_ERR_CONNECTION_RESET,
                          "pid %d has exited or destroyed its worker with messages unread; "
                          "close the endpoint to it",
                          transfers_.owner().link().pid()));
}

}  // namespace zipc::host
