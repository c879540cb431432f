#include "host/rma/request_sender.h"

#include "copy/small_copy.h"

namespace zipc::host {

// Null if the target has gone. A dying target's last thread may still respond in a slot, so none is
// used again after that.
RequestSender::InFlight* RequestSender::begin_request(WorkIndex work, RequestRing::Verb verb,
                                                      Range remote, std::byte* result)
{
    ZIPC_ASSERT(has_room(0));
    if (unlikely(target_has_gone_)) {
        queue_.fail(work, UCS_ERR_CONNECTION_RESET);
        return nullptr;
    }
    if (unlikely(sent_ < RequestRing::slot_count)) {
        if (!in_flight_) {
            in_flight_ = std::make_unique<decltype(in_flight_)::element_type>();
        }
        fault_in(ring().slot_at(sent_ + 1).state);
    }
    // Field by field: copying a whole entry would wait for its separate stores.
    InFlight& request = (*in_flight_)[sent_ % RequestRing::slot_count];
    request.work = work;
    request.verb = verb;
    request.remote = remote;
    request.result = result;
    request.unpack = {};
    request.bulk_end = bulk_used_;
    return &request;
}

void RequestSender::send_copy(WorkIndex work, Direction direction, Bytes local, Target target,
                              uct::Unpacker unpack)
{
    const bool puts = direction == Direction::put;
    InFlight* request = begin_request(work, puts ? RequestRing::Verb::put : RequestRing::Verb::get,
                                      {target.address, local.size}, local.data);
    if (request == nullptr) {
        return;
    }
    request->unpack = unpack;
    if (local.size > RequestRing::max_inline) {
        const std::uint64_t start = bulk_start(local.size);
        const auto offset = static_cast<std::uint32_t>(bulk_offset(start) +
                                                       (is_wide() ? RequestRing::bulk_size : 0));
        std::memcpy(ring().slot_at(sent_).bytes.data(), &offset, sizeof(offset));
        request->bulk_end = bulk_used_ = start + round_up(local.size, cache_line);
    }
    const bool streams = distance_.should_stream(local.size);
    if (puts && streams) {
        distance_.stream(data_of(sent_, *request), {local.data, local.size});
    } else if (puts) {
        copy_small(data_of(sent_, *request), {local.data, local.size});
    }
    publish(*request, target.key->window().key(), streams ? RequestRing::for_far_reader : 0);
    if (puts && work == WorkIndex::none) {
        after_last_posted_put_ = sent_;
    }
}

void RequestSender::send_atomic(WorkIndex work, const Atomic& atomic, Target target,
                                std::byte* result)
{
    if (InFlight* request = begin_request(work, RequestRing::Verb::atomic,
                                          {target.address, atomic.width}, result)) {
        std::memcpy(ring().slot_at(sent_).bytes.data(), &atomic, sizeof(atomic));
        publish(*request, target.key->window().key());
    }
}

void RequestSender::send_pull(WorkIndex work, Bytes local, Target target)
{
    if (InFlight* request =
            begin_request(work, RequestRing::Verb::pull, {target.address, local.size}, nullptr)) {
        const RequestRing::Pull pull{address_of(local.data), local.size};
        std::memcpy(ring().slot_at(sent_).bytes.data(), &pull, sizeof(pull));
        publish(*request, target.key->window().key());
    }
}

std::byte* RequestSender::data_of(std::uint64_t position, const InFlight& request) const noexcept
{
    const std::size_t length = request.remote.length;
    const std::uint64_t start = request.bulk_end - round_up(length, cache_line);
    return length <= RequestRing::max_inline ? ring().slot_at(position).bytes.data()
                                             : bulk_.data + bulk_offset(start);
}

void RequestSender::publish(InFlight& request, const Key& key, unsigned flags)
{
    constexpr std::uint32_t length_bits = (1U << 24U) - 1;
    const bool has_connection = key.connection.id != WindowId::none;
    RequestRing::Slot& slot = ring().slot_at(sent_);
    slot.request = {
        key.window.id, request.remote.base, key.window.slot,
        static_cast<std::uint32_t>(request.remote.length) & length_bits,
        static_cast<std::uint8_t>(raw(request.verb) | flags |
                                  (has_connection ? RequestRing::with_connection : 0U))};
    if (unlikely(has_connection)) {
        slot.connection = key.connection;
    }
    slot.state.store({static_cast<std::uint32_t>(sent_ + 1), UCS_INPROGRESS},
                     std::memory_order_release);
    connection_.announce_request();
    request.window = key.window.id;
    request.is_revocable = key.is_revocable;
    if (sent_++ == collected_) {
        make_sure_of_service();
    }
}

// A target that shares its core has a fresh heartbeat, and yet responds late. So each miss in a row
// doubles the number of calls that do not poll.
bool RequestSender::poll_briefly()
{
    constexpr std::uint64_t a_few = 4;
    constexpr unsigned turns_per_look_at_clock = 16;
    if (is_idle() || sent_ - collected_ > a_few) {
        return is_idle();
    }
    if (polls_to_skip_ != 0) {
        --polls_to_skip_;
        return collect(), is_idle();
    }
    const auto start = Clock::now();
    const bool is_worth_it = connection_.target_is_polling(start);
    for (unsigned turn = 1; collect(), !is_idle(); ++turn) {
        if (!is_worth_it) {
            return false;
        }
        if (turn % turns_per_look_at_clock == 0 &&
            Clock::now() - start > tuning::poll_for_response) {
            polls_to_skip_ = backoff_;
            backoff_ = std::min(2 * backoff_ + 1, tuning::max_polls_skipped);
            return false;
        }
        worker_.serve_peers();
    }
    backoff_ /= 2;
    return true;
}

void RequestSender::collect_responses()
{
    // In this order, so that no response from before the target's end is missed.
    Peer& target = connection_.peer();
    target_has_gone_ =
        target_has_gone_ || connection_.control().executor_closed || !target.is_alive();
    for (; !is_idle(); ++collected_) {
        const RequestRing::State state =
            ring().slot_at(collected_).state.load(std::memory_order_acquire);
        if (state.status == UCS_INPROGRESS) {
            break;
        }
        const InFlight& request = (*in_flight_)[collected_ % RequestRing::slot_count];
        bulk_freed_ = request.bulk_end;
        if (collected_ < cancelled_) {
            continue;
        }
        if (likely(state.status == UCS_OK)) {
            deliver(request, collected_);
        } else {
            fail(request, static_cast<ucs_status_t>(static_cast<std::int8_t>(state.status)));
        }
    }
    if (unlikely(target_has_gone_)) {
        if (ended() != sent_) {
            cancel(target.report(target.departure()));
        }
        collected_ = sent_;
    }
    if (is_idle()) {
        choose_bulk_area();
    }
}

// A quiet ring starts over whenever it is idle, so that the same few pages serve again. A busy one
// goes round the wide area, for the reason that tuning::usual_ring_window gives.
void RequestSender::choose_bulk_area() noexcept
{
    if (is_wide()) {
        return;
    }
    bulk_carried_ += bulk_used_;
    bulk_used_ = bulk_freed_ = 0;
    if (bulk_carried_ >= RequestRing::wide_size && connection_.wide_area().size != 0 &&
        worker_.wide_request_rings < tuning::max_wide_request_rings) {
        ++worker_.wide_request_rings;
        bulk_ = connection_.wide_area();
    }
}

// Before Linux 6.11 the target would have to check each page, which costs what the kernel path
// does.
bool RequestSender::may_pipeline(std::size_t length) noexcept
{
    const bool is_faster = distance_.should_stream(length) ? length < tuning::max_far_pipeline
                                                           : distance_.last() == CoreDistance::near;
    if (!is_faster || !worker_.runtime.memory_map.is_quick()) {
        return false;
    }
    if (pipeline_.is_flowing()) {
        return true;
    }
    const auto now = Clock::now();
    return !pipeline_.is_paused(now) && connection_.target_may_be_polling(now);
}

void RequestSender::deliver(const InFlight& request, std::uint64_t position)
{
    const std::size_t length = request.remote.length;
    if (request.verb == RequestRing::Verb::pull) {
        counters_.add(Counter::kernel_put_bytes, length);
        counters_.add(Counter::owner_bytes, length);
        return;
    }
    if (request.verb == RequestRing::Verb::put) {
        counters_.add(Counter::served_put_bytes, length);
        return;
    }
    const std::byte* data = data_of(position, request);
    if (request.unpack.callback != nullptr) {
        request.unpack({data, length});
    } else if (request.result != nullptr) {
        copy_small(request.result, {data, length});
    }
    if (request.verb == RequestRing::Verb::get) {
        counters_.add(Counter::served_get_bytes, length);
    } else {
        counters_.add(Counter::served_atomics);
    }
}

void RequestSender::fail(const InFlight& request, ucs_status_t status)
{
    if (request.verb == RequestRing::Verb::pull && status == UCS_ERR_UNREACHABLE) {
        pull_was_refused_ = true;
        worker_.runtime.process->explain_fallback(
            "taking the slower served path: a peer cannot read this process's memory; allow "
            "process_vm_readv in Yama and seccomp, and keep the process dumpable");
        return;
    }
    if (queue_.has_failed(request.work)) {
        return;
    }
    const Peer& target = connection_.peer();
    const Range remote = request.remote;
    const Error error =
        status == UCS_ERR_INVALID_ADDR ? target.explain(EFAULT, remote)
        : request.is_revocable
            ? revoked_key()
            : failure(UCS_ERR_INVALID_PARAM,
                      "a remote key is stale: pid %d deregistered or freed the %zu bytes at 0x%llx "
                      "during an operation on them; flush first",
                      target.rpc().pid(), remote.length, raw(remote.base));
    counters_.add(Counter::refused_operations);
    has_revoked_put_ |= request.is_revocable && request.verb != RequestRing::Verb::get;
    queue_.fail(request.work, target.report(error, request.window));
}

void RequestSender::cancel(ucs_status_t status) noexcept
{
    for (std::uint64_t position = ended(); position < sent_; ++position) {
        const WorkIndex work = (*in_flight_)[position % RequestRing::slot_count].work;
        if (work != WorkIndex::none) {
            ring().slot_at(position).request.window = WindowId::none;
        }
        queue_.fail(work, status);
    }
    cancelled_ = sent_;
}

}  // namespace zipc::host
