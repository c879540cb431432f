#include "host/iface.h"

#include "host/endpoint.h"
#include "uct/components.h"

#include <climits>

namespace zipc::host {

Result<std::unique_ptr<Iface>> Iface::open(Domain& domain)
{
    auto inbox = Inbox::make();
    auto bell = SharedMemory::make("zipc-bell", sizeof(Bell));
    if (!inbox || !bell) {
        return inbox ? bell.error() : inbox.error();
    }
    return std::unique_ptr<Iface>(new Iface(domain.runtime(), std::move(*inbox), std::move(*bell)));
}

Iface::Iface(std::shared_ptr<Runtime> runtime, std::unique_ptr<Inbox> inbox, SharedMemory bell)
    : IfaceBase(*runtime->node),
      runtime_(std::move(runtime)),
      is_beside_xpmem_(uct::has_open_domain("xpmem")),
      farewell_([this] { node().announce_closing(); }),
      inbox_(std::move(inbox)),
      departures_(node(), inbox_->alarm()),
      errands_(*runtime_, address().iface, std::move(bell)),
      bench_(*runtime_, errands_),
      listed_(runtime_->post_office.add(address().iface, *inbox_))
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
    uct::fill_limits(cap.put, UINT_MAX, Workbench::max_buffered, SIZE_MAX);
    uct::fill_limits(cap.get, UINT_MAX, Workbench::max_buffered, SIZE_MAX);
    uct::fill_limits(cap.am, RingLayout::max_short, RingLayout::max_long, RingLayout::max_long);
    cap.am.max_hdr = RingLayout::max_long;
    cap.atomic32.op_flags = cap.atomic64.op_flags =
        UCS_BIT(UCT_ATOMIC_OP_ADD) | UCS_BIT(UCT_ATOMIC_OP_AND) | UCS_BIT(UCT_ATOMIC_OP_OR) |
        UCS_BIT(UCT_ATOMIC_OP_XOR);
    cap.atomic32.fop_flags = cap.atomic64.fop_flags =
        cap.atomic64.op_flags | UCS_BIT(UCT_ATOMIC_OP_SWAP) | UCS_BIT(UCT_ATOMIC_OP_CSWAP);
}

// UCP asks once for all keys and paths, and models neither batching nor a second core. So these are
// not the costs of any one path: they put UCP's thresholds where the protocols were measured to
// cross.
uct::Estimate Iface::estimate(abi::Operation operation) const noexcept
{
    constexpr double latency = 75e-9;
    constexpr double call = 8e-9;
    constexpr double one_copy = 16e9;

    // Rendezvous from about 64 KiB. Below, two cores' copies through the ring beat the kernel's
    // one.
    constexpr double zero_copy = 6e-6;

    // Zero-copy puts and gets from about 2 KiB. They end later, but only they can be batched.
    constexpr double saved_by_buffering = 400e-9;
    constexpr double short_put_rate = 2 * KiB / zero_copy;

    switch (operation) {
    case abi::Operation::am_bcopy:
    case abi::Operation::am_zcopy:
        return {2 * call, 2 * call, latency, one_copy};
    case abi::Operation::put_short:
        return {call, call, latency, short_put_rate};
    case abi::Operation::put_bcopy:
        return {zero_copy, 0, latency, one_copy / 2};
    case abi::Operation::get_bcopy:
        return {zero_copy - saved_by_buffering, 0, latency, one_copy / 2};
    case abi::Operation::put_zcopy:
    case abi::Operation::get_zcopy:
        return {zero_copy, 0, latency, one_copy};
    case abi::Operation::unspecified:
        // UCP is choosing lanes. xpmem maps any memory, so it is to keep those for small puts, gets
        // and atomics. By bandwidth, zipc still takes cma's.
        return {call, call, is_beside_xpmem_ ? 2 * latency : latency, one_copy};
    default:
        return {call, call, latency, one_copy};
    }
}

// UCP's weak fence calls this and nothing else, and may then use another transport: beside
// InfiniBand, for every atomic. So all earlier transfers must have taken effect when it returns.
ucs_status_t Iface::fence()
{
    if (!waiting_.empty()) {
        wait_until([this] { return try_to_end_transfers(); });
    }
    for_each_endpoint<Endpoint>([](Endpoint& endpoint) { endpoint.hold_later_operations(); });
    __sync_synchronize();
    return UCS_OK;
}

bool Iface::try_to_end_transfers()
{
    using Callbacks = Endpoint::Callbacks;
    if (in_progress) {
        return std::all_of(waiting_.begin(), waiting_.end(), [](Endpoint* endpoint) {
            return endpoint->try_to_end_transfers(Callbacks::forbidden);
        });
    }
    in_progress = true;
    const Subscription ends_progress([this] { in_progress = false; });
    return 0 == waiting_.visit_all([](Endpoint& endpoint) {
        return endpoint.try_to_end_transfers(Callbacks::allowed) ? 0U : 1U;
    });
}

ucs_status_t Iface::flush(uct_completion_t* done)
{
    bench_.pace.note_pause();
    bool is_flushed = true;
    for (Endpoint* endpoint : waiting_) {
        is_flushed = endpoint->try_to_flush() && !endpoint->has_queue() && is_flushed;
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
    return inbox_->poll([this](uct::AmId id, Bytes message) {
        bench_.counters.add(Counter::am_received_bytes, message.size);
        deliver(id, message);
    });
}

// What a peer sent before it went is delivered before its loss is reported.
unsigned Iface::hear_last_words()
{
    constexpr unsigned polls_to_empty_a_ring = RingLayout::slot_count / RingReader::max_batch + 1;
    inbox_->look_everywhere();
    unsigned messages = 0;
    for (unsigned polls = 0; polls < polls_to_empty_a_ring; ++polls) {
        messages += receive();
    }
    inbox_->drop_spent_rings();
    return messages;
}

[[gnu::flatten]] unsigned Iface::progress()
{
    unsigned messages = receive();
    if (departures_.are_due() && departures_.review<Endpoint>(*this)) {
        messages += hear_last_words();
    }
    run_errands();
    bench_.pace.note_pause();
    return likely(waiting_.empty()) ? messages : messages + resume_endpoints();
}

unsigned Iface::resume_endpoints()
{
    const unsigned events = waiting_.resume_all();
    if (events != 0 || waiting_.empty()) {
        held_up_since_.reset();
    }
    return events;
}

// Nothing announces room in a peer's ring or an answer to a request. So a worker that waits for one
// naps, for a fraction of what it has waited already: no wakeup can be lost, and none comes very
// late.
bool Iface::arm()
{
    using namespace std::chrono_literals;
    constexpr Clock::duration shortest_nap = 10us;
    constexpr Clock::duration longest_nap = 50ms;
    std::optional<Clock::duration> nap;
    if (!waiting_.empty()) {
        const auto may_sleep = [](Endpoint* endpoint) { return endpoint->may_sleep(); };
        const auto now = Clock::now();
        held_up_since_ = held_up_since_.value_or(now);
        nap = std::min((now - *held_up_since_) / 4, longest_nap);
        if (!std::all_of(waiting_.begin(), waiting_.end(), may_sleep) || *nap < shortest_nap) {
            return false;
        }
    }
    if (const auto limit = departures_.longest_nap()) {
        nap = std::min(nap.value_or(*limit), *limit);
    }
    if (!inbox_->arm(nap) || departures_.has_news()) {
        return false;
    }
    errands_.stop_pulse();
    return true;
}

}  // namespace zipc::host
