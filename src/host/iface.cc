#include "host/iface.h"

#include "host/endpoint.h"

#include <climits>

namespace zipc::host {

Result<std::unique_ptr<Iface>> Iface::open(Domain& domain)
{
    auto inbox = Inbox::make();
    if (!inbox) {
        return inbox.error();
    }
    return std::unique_ptr<Iface>(new Iface(domain.runtime(), std::move(*inbox)));
}

Iface::Iface(std::shared_ptr<Runtime> runtime, std::unique_ptr<Inbox> inbox)
    : IfaceBase(*runtime->node),
      runtime_(std::move(runtime)),
      inbox_(std::move(inbox)),
      mover_(*runtime_),
      listed_(runtime_->post_office.add(address().iface, *inbox_))
{
}

void Iface::bind_operations(uct_iface_ops_t& ops) noexcept
{
    using Thunks = uct::EndpointThunks<Endpoint>;
    Thunks::bind_ordering(ops);
    Thunks::bind_zero_copy(ops);
    Thunks::bind_short_and_buffered(ops);
    Thunks::bind_messages(ops);
}

void Iface::fill_capabilities(decltype(uct_iface_attr_t::cap)& cap) noexcept
{
    cap.flags |= UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY |
                 UCT_IFACE_FLAG_GET_SHORT | UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                 UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_AM_ZCOPY |
                 UCT_IFACE_FLAG_CB_SYNC;
    uct::fill_limits(cap.put, UINT_MAX, Mover::max_buffered, SIZE_MAX);
    uct::fill_limits(cap.get, UINT_MAX, Mover::max_buffered, SIZE_MAX);
    uct::fill_limits(cap.am, RingLayout::max_short, RingLayout::max_long, RingLayout::max_long);
    cap.am.max_hdr = RingLayout::max_long;
}

// UCP asks once for all keys, so the figures for buffered and zero-copy transfers lie between the
// two paths'. Rendezvous, which they steer, mostly takes the kernel path.
uct::Estimate Iface::estimate(abi::Operation operation) noexcept
{
    constexpr double latency = 75e-9;
    constexpr double call = 8e-9;
    constexpr double system_call = 700e-9;
    constexpr double zcopy_bookkeeping = 50e-9;  // In UCP, whose own model leaves it out.
    constexpr double one_copy = 16e9;
    switch (operation) {
    case abi::Operation::am_bcopy:
    case abi::Operation::am_zcopy:
        return {2 * call, 2 * call, latency, one_copy};
    case abi::Operation::put_bcopy:
    case abi::Operation::get_bcopy:
        return {system_call - zcopy_bookkeeping, 0, latency, one_copy / 2};
    case abi::Operation::put_zcopy:
    case abi::Operation::get_zcopy:
        return {system_call, 0, latency, one_copy};
    default:
        return {call, call, latency, one_copy};
    }
}

ucs_status_t Iface::fence() noexcept
{
    for (uct::EndpointBase* endpoint : endpoints()) {
        static_cast<Endpoint*>(endpoint)->fence_messages();
    }
    return flush(nullptr);
}

[[gnu::flatten]] unsigned Iface::progress()
{
    const unsigned messages = inbox_->poll([this](uct::AmId id, Bytes message) {
        counters_.add(Counter::am_received_bytes, message.size);
        deliver(id, message);
    });
    return likely(waiting_.empty()) ? messages : messages + waiting_.resume_all();
}

}  // namespace zipc::host
