#include "cuda/iface.h"

#include "cuda/endpoint.h"

namespace zipc::cuda {

Result<std::unique_ptr<Iface>> Iface::open(Domain& domain)
{
    auto alarm = Alarm::make();
    if (!alarm) {
        return alarm.error();
    }
    return std::unique_ptr<Iface>(new Iface(domain.runtime(), std::move(*alarm)));
}

Iface::Iface(std::shared_ptr<Runtime> runtime, Alarm alarm)
    : IfaceBase(*runtime->node),
      runtime_(std::move(runtime)),
      alarm_(std::make_shared<const Alarm>(std::move(alarm))),
      departures_(node(), *alarm_),
      streams_(*runtime_)
{
}

void Iface::bind_operations(uct_iface_ops_t& ops) noexcept
{
    uct::EndpointThunks<Endpoint>::bind_ordering(ops);
    uct::EndpointThunks<Endpoint>::bind_zero_copy(ops);
}

void Iface::fill_capabilities(decltype(uct_iface_attr_t::cap)& cap) noexcept
{
    cap.flags |= UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY;
    uct::fill_limits(cap.put, 0, 0, SIZE_MAX);
    uct::fill_limits(cap.get, 0, 0, SIZE_MAX);
}

// Not measured: these are published figures for one copy between NVLinked H100s. Where they are
// too good, staging through host memory is slower still, so UCP's choice stays right.
uct::Estimate Iface::estimate(abi::Operation /*operation*/) noexcept
{
    return {2.5e-6, 0, 1e-6, 450e9};
}

unsigned Iface::progress()
{
    if (departures_.are_due()) {
        departures_.review<Endpoint>(endpoints());
    }
    return waiting_.empty() ? 0 : waiting_.resume_all();
}

bool Iface::arm()
{
    alarm_->sound_after(departures_.longest_nap().value_or(Alarm::never));
    bool may_sleep = !departures_.has_news();
    for (Endpoint* endpoint : waiting_) {
        may_sleep &= endpoint->arm(alarm_);
    }
    return may_sleep;
}

// UCP polls this; only an endpoint's flush takes a completion, as in UCX's own transports.
ucs_status_t Iface::flush(uct_completion_t* done)
{
    if (done != nullptr) {
        return UCS_ERR_UNSUPPORTED;
    }
    bool busy = false;
    for (Endpoint* endpoint : waiting_) {
        busy |= endpoint->flush(uct::FlushKind::cancel, nullptr) == UCS_INPROGRESS;
    }
    return busy ? UCS_INPROGRESS : UCS_OK;
}

ucs_status_t Iface::fence()
{
    for (Endpoint* endpoint : waiting_) {
        endpoint->fence();
    }
    return UCS_OK;
}

}  // namespace zipc::cuda
