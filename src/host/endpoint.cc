// An endpoint's life: connecting, order, progress and failure.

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

void Endpoint::take_stock() noexcept
{
    if (!is_idle()) {
        backlog_.ask_for_progress();
    }
    if (unlikely(transfers_.ledger().has_unreported())) {
        iface_.note_unreported_failure();
    }
    has_refused_emulation_ = has_refused_emulation_ && (!backlog_.empty() || backlog_.is_running());
    is_clear_ = transfers_.is_quiet() && backlog_.empty() && !awaited_messages_;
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
    if (!cancels && (backlog_.blocks_new_work() || backlog_.is_out_of_turn())) {
        return out_of_room(std::nullopt);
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

// On UCX's own shared memory, a put that ends with its call has landed. Programs rely on that when
// they fence and then signal by other means.
ucs_status_t Endpoint::fence()
{
    hold_later_operations();
    if (unlikely(transfers_.has_posted_put())) {
        iface_.wait_until([this] {
            transfers_.advance();
            transfers_.press_owner();
            return !transfers_.has_posted_put();
        });
    }
    __sync_synchronize();
    return UCS_OK;
}

// A queued transfer must not wait here for queued messages, which need the peer's application. It
// may overtake them, unless they may stand for transfers themselves.
bool Endpoint::try_to_end_transfers(Callbacks callbacks)
{
    transfers_.advance();
    last_refusal_ = Refusal::message;
    if (callbacks == Callbacks::allowed && iface_.belongs_to_ucp() &&
        !backlog_.run_past_refusals(
            [this] { return last_refusal_ == Refusal::message && !has_refused_emulation_; })) {
        return true;
    }
    transfers_.advance();
    transfers_.press_owner();
    take_stock();
    return transfers_.is_over() && (backlog_.empty() || last_refusal_ != Refusal::transfer);
}

void Endpoint::hold_later_operations()
{
    if (!is_clear_) {
        transfers_.advance();
    }
    if (queue_may_emulate() || !outbox_.writer().has_handled(after_last_emulation_)) {
        awaited_messages_ = after_last_emulation_;
        is_clear_ = false;
    }
    awaits_transfers_ = !backlog_.empty() || !transfers_.is_quiet() || transfers_.has_revoked_put();
}

// A fence stays while requests are queued, since it may lie behind any of them.

bool Endpoint::pass_transfer_fence() noexcept
{
    // UCP's message behind the fence says that the put has landed. So the endpoint fails instead,
    // as a queue pair does after an access error.
    if (transfers_.has_revoked_put()) {
        failure_due_ = !failed_;
        backlog_.ask_for_progress();
        return false;
    }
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
    return can_send() && may_try_queue() && transfers_.is_quiet() &&
           !(failure_due_ && transfers_.has_revoked_put());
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
    // first. That takes room for requests, which a peer that has only just died may still hold.
    const bool is_ending = failure_due_ && is_idle();
    if (is_ending && (backlog_.empty() || has_tried_queue_)) {
        failure_due_ = false;
        failed_ = true;
        const bool is_uneventful = transfers_.has_revoked_put() || outbox_.writer().is_drained() ||
                                   (outbox_.receiver_closed() && backlog_.empty());
        call_error_handler(is_uneventful ? UCS_ERR_CONNECTION_RESET : report_lost_messages());
        return *completions + 1;
    }
    const std::optional<unsigned> turns = backlog_.run([this] { return may_try_queue(); }, [] {});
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

}  // namespace zipc::host
