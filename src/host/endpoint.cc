// An endpoint's life: connecting, order, progress and failure.

#include "host/endpoint.h"

#include <thread>

namespace zipc::host {

Result<std::unique_ptr<Endpoint>> Endpoint::connect(Iface& iface, const IfaceAddress& peer)
{
    auto connection = Connection::open(iface.process(), peer);
    if (!connection) {
        return connection.error();
    }
    return std::unique_ptr<Endpoint>(new Endpoint(iface, peer, std::move(*connection)));
}

Endpoint::Endpoint(Iface& iface, const IfaceAddress& peer, Connection connection)
    : EndpointBase(peer),
      iface_(iface),
      connection_(std::move(connection)),
      counters_(connection_.peer().name()),
      mapped_(peer.process, iface.worker_state().runtime.copier, iface.worker_state().mappings,
              counters_),
      distance_(connection_.control(), iface.worker_state().runtime.settings.distance),
      am_(connection_.layout().messages, connection_.bulk_area(), iface.ring_budget()),
      rma_(iface.worker_state(), connection_, distance_, counters_),
      pending_transfers_(iface.progress_list()),
      pending_messages_(iface.progress_list()),
      progress_link_(iface.progress_list(), *this),
      unfenced_link_(iface.unfenced(), *this)
{
}

Endpoint::~Endpoint()
{
    guarded([this] {
        while (rma_.cancel(), !rma_.has_ended_all()) {
            std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
        while (rma_.has_finished()) {
            rma_.queue().complete_oldest();
        }
    });
}

// With tracing on, the fast path stays closed. So it has no trace line to pay for.
void Endpoint::update_state() noexcept
{
    if (!is_idle()) {
        progress_link_.join();
    }
    if (unlikely(rma_.queue().has_unreported())) {
        iface_.note_unreported_failure();
    }
    is_fast_path_open_ = rma_.has_moved_all() && pending_transfers_.empty() &&
                         !transfers_wait_for_ &&
                         ucs_global_opts.log_component.log_level < UCS_LOG_LEVEL_TRACE;
}

ucs_status_t Endpoint::flush(uct::FlushKind kind, uct_completion_t* done)
{
    const bool cancels = kind == uct::FlushKind::cancel;
    iface_.worker_state().batching.end_run();
    if (cancels) {
        rma_.cancel();
        static_cast<void>(take_unreported_failure());
    } else if (!is_fast_path_open_) {
        rma_.advance();
        static_cast<void>(rma_.requests().poll_briefly());
    }
    const bool is_flushed = try_to_flush();
    if (!cancels && (pending_messages_.blocks_new_work() || !pending_transfers_.empty())) {
        return defer_message(std::nullopt);
    }
    finish_running_request();
    if (!is_flushed) {
        if (done != nullptr) {
            rma_.complete_after_all(*done, WorkKind::flush);
        }
        return UCS_INPROGRESS;
    }
    // A receiver that closed in good order has chosen to leave the rest unread.
    if (!cancels && !connection_.peer().is_alive() && !connection_.control().receiver_closed &&
        !am_.is_drained()) {
        return report_lost_messages();
    }
    __sync_synchronize();
    return take_unreported_failure();
}

bool Endpoint::try_to_flush()
{
    if (likely(is_fast_path_open_ && rma_.queue().empty())) {
        return true;
    }
    rma_.advance();
    rma_.requests().make_sure_of_service();
    update_state();
    return rma_.has_ended_all() && rma_.queue().empty();
}

// On UCX's own shared memory, a put that ends with its call has landed. Programs rely on that when
// they fence and then signal by other means.
ucs_status_t Endpoint::fence()
{
    hold_later_operations();
    if (unlikely(rma_.has_posted_put())) {
        iface_.wait_until([this] {
            rma_.advance();
            rma_.requests().make_sure_of_service();
            return !rma_.has_posted_put();
        });
    }
    __sync_synchronize();
    return UCS_OK;
}

bool Endpoint::try_to_end_transfers(Callbacks callbacks)
{
    rma_.advance();
    const bool runs_pending = callbacks == Callbacks::allowed && iface_.belongs_to_ucp();
    if (runs_pending && !run_pending_transfers()) {
        return true;
    }
    rma_.advance();
    rma_.requests().make_sure_of_service();
    update_state();
    return rma_.has_ended_all() && (!runs_pending || pending_transfers_.empty());
}

void Endpoint::hold_later_operations()
{
    unfenced_link_.leave();
    if (!is_fast_path_open_) {
        rma_.advance();
        rma_.fence();
    }
    has_pending_emulation_ = has_pending_emulation_ && !pending_messages_.empty();
    const bool may_emulate =
        !pending_messages_.empty() && (has_pending_emulation_ || !iface_.belongs_to_ucp());
    if (may_emulate || !am_.has_handled(after_last_emulation_)) {
        transfers_wait_for_ = after_last_emulation_;
        is_fast_path_open_ = false;
    }
    messages_wait_for_transfers_ =
        has_pending() || !rma_.has_moved_all() || rma_.requests().has_revoked_put();
}

// A fence stays while messages are pending, since it may lie behind any of them.

bool Endpoint::pass_fence_behind_transfers() noexcept
{
    // UCP's message behind the fence says that the put has landed. So the endpoint fails instead,
    // as a queue pair does after an access error.
    if (rma_.requests().has_revoked_put()) {
        state_ = state_ == State::connected ? State::failing : state_;
        progress_link_.join();
        return false;
    }
    const bool passes = rma_.has_moved_all() && pending_transfers_.empty();
    messages_wait_for_transfers_ = !passes || !pending_messages_.empty();
    return passes;
}

bool Endpoint::pass_fence_behind_messages() noexcept
{
    if (likely(!transfers_wait_for_)) {
        return true;
    }
    if (!am_.has_handled(*transfers_wait_for_) && !receiver_is_gone()) {
        return false;
    }
    if (pending_messages_.empty()) {
        transfers_wait_for_.reset();
    }
    return true;
}

ucs_status_t Endpoint::queue(uct_pending_req_t& request) noexcept
{
    const ucs_status_t status = last_deferral_ == Deferral::transfer
                                    ? pending_transfers_.add(request, rma_.has_moved_all())
                                    : pending_messages_.add(request, defers_nothing());
    if (status == UCS_OK) {
        progress_link_.join();
        is_fast_path_open_ = is_fast_path_open_ && pending_transfers_.empty();
    }
    return status;
}

uct_pending_req_t* Endpoint::take_queued() noexcept
{
    pending_messages_need_room_ = false;
    return pending_transfers_.empty() ? pending_messages_.take() : pending_transfers_.take();
}

// Whether the oldest of them has a chance. Unless it has shown itself to be a message, it must not
// wait for the peer's application to read any.
bool Endpoint::may_try_pending_messages() noexcept
{
    pending_messages_need_room_ = pending_messages_need_room_ && !can_send();
    return !pending_messages_need_room_ && pass_fence_behind_messages();
}

// Whether every kind of operation would go ahead, or fail, were it not for the pending messages.
bool Endpoint::defers_nothing() noexcept
{
    return can_send() && may_try_pending_messages() && rma_.has_moved_all() &&
           pending_transfers_.empty() && !(is_failing() && rma_.requests().has_revoked_put());
}

bool Endpoint::may_sleep()
{
    const bool was_idle = is_idle();
    rma_.advance();
    rma_.requests().make_sure_of_service();
    if (rma_.has_finished() || (!was_idle && is_idle()) || is_failing() ||
        (!pending_transfers_.empty() && rma_.has_moved_all())) {
        return false;
    }
    return pending_messages_.empty() ? !was_idle : !defers_nothing();
}

void Endpoint::check_peer() noexcept
{
    if (has_unreported_loss()) {
        ZIPC_DEBUG("the endpoint to pid %d fails", connection_.peer().rpc().pid());
        state_ = State::failing;
        progress_link_.join();
    }
}

// These three give the number of events, or nothing if a callback destroyed the endpoint.

// Inline, since returning its result through memory would take longer than all else here.
[[gnu::always_inline]] inline std::optional<unsigned> Endpoint::run_completions()
{
    constexpr unsigned max_completions = 256;
    if (is_idle()) {
        return 0;
    }
    const auto& list = iface_.progress_list();
    rma_.advance();
    if (is_time_to_look_at_target()) {
        rma_.requests().make_sure_of_service();
    }
    unsigned events = 0;
    for (; events < max_completions && rma_.has_finished(); ++events) {
        rma_.queue().complete_oldest();
        if (!list.visited_survives()) {
            return std::nullopt;
        }
    }
    if (unlikely(!connection_.peer().is_alive())) {
        check_peer();
    }
    // Becoming idle is an event for whoever polls a flush, though no completion was asked for.
    return std::max(events, is_idle() ? 1U : 0U);
}

// A request may go on to a message, as a rendezvous put does. It then changes queues, so that it
// holds up no transfer.
std::optional<unsigned> Endpoint::run_pending_transfers()
{
    const Deferral before = std::exchange(last_deferral_, Deferral::transfer);
    const auto run = pending_transfers_.run([this] { return rma_.has_room(); }, [] {});
    if (!run) {
        return std::nullopt;
    }
    if (std::exchange(last_deferral_, before) == Deferral::message && run->was_refused) {
        pending_messages_.add(*pending_transfers_.take(), false);
        return run->turns + 1;
    }
    return run->turns;
}

std::optional<unsigned> Endpoint::run_pending()
{
    const std::optional<unsigned> transfers = run_pending_transfers();
    if (!transfers) {
        return std::nullopt;
    }
    const auto fence = transfers_wait_for_;
    const auto messages =
        pending_messages_.run([this] { return may_try_pending_messages(); }, [] {});
    if (!messages) {
        return std::nullopt;
    }
    // The last request lifts the fence as it runs. If it is back in the queue, so is the fence.
    if (!transfers_wait_for_ && !pending_messages_.empty()) {
        transfers_wait_for_ = fence;
    }
    return *transfers + messages->turns;
}

unsigned Endpoint::resume_in_full()
{
    const std::optional<unsigned> completions = run_completions();
    if (!completions) {
        return 1;
    }
    if (!pending_messages_.empty() && !am_.has_room_for_long()) {
        check_peer();
    }
    // Requests to a peer that has only just died still take up room, until they are collected.
    const bool is_ending = is_failing() && is_idle();
    if (is_ending && (!has_pending() || state_ == State::pending_retried)) {
        state_ = State::failed;
        const bool is_uneventful = rma_.requests().has_revoked_put() || am_.is_drained() ||
                                   (connection_.control().receiver_closed && !has_pending());
        call_error_handler(is_uneventful ? UCS_ERR_CONNECTION_RESET : report_lost_messages());
        return *completions + 1;
    }
    const std::optional<unsigned> turns = has_pending() ? run_pending() : 0;
    if (!turns) {
        return *completions + 1;
    }
    if (is_ending && *turns == 0) {
        state_ = State::pending_retried;
    }
    if (!has_pending() && !is_failing() && is_idle()) {
        progress_link_.leave();
    }
    update_state();
    return *completions + *turns;
}

}  // namespace zipc::host
