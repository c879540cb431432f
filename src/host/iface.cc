#include "host/iface.h"

#include "host/endpoint.h"
#include "uct/components.h"

#include <climits>

namespace zipc::host {

Result<std::unique_ptr<Iface>> Iface::open(Domain& domain)
{
    auto listener = domain.connections()->listen();
    if (!listener) {
        return listener.error();
    }
    const LocalProcess& process = *domain.runtime()->process;
    auto event = WorkerEvent::open(process.wakeup_name(process.id(), (*listener)->address().iface),
                                   (*listener)->alarm());
    if (!event) {
        (*listener)->close();
        return event.error();
    }
    return std::unique_ptr<Iface>(new Iface(domain, std::move(*listener), std::move(*event)));
}

Iface::Iface(Domain& domain, std::shared_ptr<Listener> listener, WorkerEvent event)
    : IfaceBase(*domain.runtime()->process, listener->address()),
      runtime_(domain.runtime()),
      connections_(domain.connections()),
      is_beside_xpmem_(uct::has_open_domain("xpmem")),
      listener_(std::move(listener)),
      closes_listener_([this] {
          listener_->close();
          process().announce_closing();
      }),
      event_(std::move(event)),
      failure_detector_(process(), listener_->alarm()),
      poller_(*runtime_, *listener_),
      worker_state_(
          *runtime_, [this] { poller_.serve_while_waiting(); },
          [this](ProcessId peer, std::size_t budget) { return poller_.swap_with(peer, budget); })
{
}

void Iface::bind_operations(uct_iface_ops_t& ops) noexcept
{
    using Thunks = uct::EndpointThunks<Endpoint>;
    Thunks::bind_ordering(ops);
    Thunks::bind_zero_copy(ops);
    Thunks::bind_short_and_buffered(ops);
    Thunks::bind_atomics(ops);
    Thunks::bind_messages(ops);
}

void Iface::fill_capabilities(decltype(uct_iface_attr_t::cap)& cap) noexcept
{
    cap.flags |= UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY |
                 UCT_IFACE_FLAG_GET_SHORT | UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                 UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_AM_ZCOPY |
                 UCT_IFACE_FLAG_CB_SYNC | UCT_IFACE_FLAG_ATOMIC_CPU;
    uct::fill_limits(cap.put, UINT_MAX, WorkerState::max_buffered, SIZE_MAX);
    uct::fill_limits(cap.get, UINT_MAX, WorkerState::max_buffered, SIZE_MAX);
    uct::fill_limits(cap.am, MessageRing::max_short, MessageRing::max_long, MessageRing::max_long);
    cap.am.max_hdr = MessageRing::max_long;
    cap.atomic32.op_flags = cap.atomic64.op_flags =
        UCS_BIT(UCT_ATOMIC_OP_ADD) | UCS_BIT(UCT_ATOMIC_OP_AND) | UCS_BIT(UCT_ATOMIC_OP_OR) |
        UCS_BIT(UCT_ATOMIC_OP_XOR);
    cap.atomic32.fop_flags = cap.atomic64.fop_flags =
        cap.atomic64.op_flags | UCS_BIT(UCT_ATOMIC_OP_SWAP) | UCS_BIT(UCT_ATOMIC_OP_CSWAP);
}

// UCP asks once for all keys and paths. So transfers are priced on private memory, which most
// programs use, unless the shared heap makes most large buffers mappable.
uct::Estimate Iface::estimate(abi::Operation operation) const noexcept
{
    using namespace tuning::cost;
    const bool is_mapped = SharedHeap::loaded() != nullptr;
    const double get_transfer = is_mapped ? mapped_transfer : kernel_transfer;
    const double get_rate = is_mapped ? mapped_rate : kernel_rate;
    switch (operation) {
    case abi::Operation::am_bcopy:
        return {2 * call + packing, 2 * call, latency, packed_ring_rate};
    case abi::Operation::am_zcopy:
        return {2 * call, 2 * call, latency, ring_rate};
    case abi::Operation::put_short:
        return {call, call, latency, short_put_rate};
    case abi::Operation::get_bcopy:
        return {get_transfer - completion, 0, latency, get_rate};
    case abi::Operation::get_zcopy:
        return {get_transfer, 0, latency, get_rate};
    case abi::Operation::put_bcopy:
    case abi::Operation::put_zcopy:
        return {kernel_transfer, 0, lone_put_latency, kernel_rate};
    case abi::Operation::unspecified:
        // UCP is choosing lanes. xpmem maps any memory, so it is to keep those for small puts, gets
        // and atomics. By bandwidth, zipc still takes cma's.
        return {call, call, is_beside_xpmem_ ? 2 * latency : latency, ring_rate};
    default:
        return {call, call, latency, ring_rate};
    }
}

// UCP's weak fence calls this and nothing else, and may then use another transport: beside
// InfiniBand, for every atomic. So all earlier transfers must have taken effect when it returns.
ucs_status_t Iface::fence()
{
    if (!progress_list_.empty()) {
        wait_until([this] { return try_to_end_transfers(); });
    }
    for (Endpoint* endpoint : progress_list_) {
        endpoint->hold_later_operations();
    }
    while (!unfenced_.empty()) {
        (*unfenced_.begin())->hold_later_operations();
    }
    __sync_synchronize();
    return UCS_OK;
}

bool Iface::try_to_end_transfers()
{
    using Callbacks = Endpoint::Callbacks;
    if (in_progress) {
        return std::all_of(progress_list_.begin(), progress_list_.end(), [](Endpoint* endpoint) {
            return endpoint->try_to_end_transfers(Callbacks::forbidden);
        });
    }
    in_progress = true;
    const Subscription ends_progress([this] { in_progress = false; });
    return 0 == progress_list_.visit_all([](Endpoint& endpoint) {
        return endpoint.try_to_end_transfers(Callbacks::allowed) ? 0U : 1U;
    });
}

ucs_status_t Iface::flush(uct_completion_t* done)
{
    worker_state_.batching.end_run();
    bool is_flushed = true;
    for (Endpoint* endpoint : progress_list_) {
        is_flushed = endpoint->try_to_flush() && !endpoint->has_pending() && is_flushed;
    }
    if (!is_flushed) {
        return done == nullptr ? UCS_INPROGRESS : UCS_ERR_UNSUPPORTED;
    }
    ucs_status_t status = UCS_OK;
    if (unlikely(std::exchange(has_unreported_failure_, false))) {
        for_each_endpoint<Endpoint>([&status](Endpoint& endpoint) {
            const ucs_status_t own = endpoint.take_unreported_failure();
            status = own != UCS_OK ? own : status;
        });
    }
    __sync_synchronize();
    return status;
}

inline unsigned Iface::receive()
{
    return poller_.receive([this](uct::AmId id, Bytes message) {
        worker_state_.counters.add(Counter::am_received_bytes, message.size);
        ++worker_state_.messages_received;
        ZIPC_TRACE("received message %llu of %zu bytes", raw(id), message.size);
        deliver(id, message);
    });
}

// What a peer sent before it went is delivered before its loss is reported.
unsigned Iface::drain_dead_peers()
{
    constexpr unsigned polls_to_empty_a_ring = MessageRing::slot_count / AmReceiver::max_batch + 1;
    poller_.activate_all();
    unsigned messages = 0;
    for (unsigned polls = 0; polls < polls_to_empty_a_ring; ++polls) {
        messages += receive();
    }
    return messages;
}

[[gnu::flatten]] unsigned Iface::progress()
{
    unsigned messages = 0;
    if (poller_.is_idle()) {
        poller_.beat();
    } else {
        messages = receive();
        const bool is_idle = messages == 0 && progress_list_.empty();
        poller_.serve(is_idle ? Poller::Worker::idle : Poller::Worker::busy);
    }
    if (failure_detector_.is_due() && failure_detector_.review<Endpoint>(*this)) {
        messages += drain_dead_peers();
    }
    worker_state_.batching.end_run();
    return likely(progress_list_.empty()) ? messages : messages + resume_endpoints();
}

unsigned Iface::resume_endpoints()
{
    const unsigned events = progress_list_.resume_all();
    if (events != 0 || progress_list_.empty()) {
        held_up_since_.reset();
    }
    return events;
}

// Nothing announces room in a peer's ring or the response to a request. So a worker that waits for
// one sleeps for a fraction of what it has waited already: no wakeup can be lost, and none comes
// very late.
bool Iface::arm()
{
    const auto now = Clock::now();
    std::optional<Clock::duration> limit = failure_detector_.longest_sleep();
    const auto limit_to = [&limit](Clock::duration time) {
        limit = std::max(std::min(limit.value_or(time), time), Clock::duration{1});
    };
    if (!progress_list_.empty()) {
        const auto may_sleep = [](Endpoint* endpoint) { return endpoint->may_sleep(); };
        held_up_since_ = held_up_since_.value_or(now);
        const auto sleep =
            std::min<Clock::duration>((now - *held_up_since_) / 4, tuning::max_sleep);
        if (!std::all_of(progress_list_.begin(), progress_list_.end(), may_sleep) ||
            sleep < tuning::min_sleep) {
            return false;
        }
        limit_to(sleep);
    }
    if (!in_progress) {
        poller_.review_now();
    }
    event_.forget_wakeups();
    if (!poller_.arm()) {
        return false;
    }
    if (const auto second_look = poller_.second_look()) {
        limit_to(*second_look - now);
    }
    listener_->alarm().fire_after(limit.value_or(Alarm::never));
    return !failure_detector_.has_news();
}

}  // namespace zipc::host
