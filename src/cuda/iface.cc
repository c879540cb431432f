#include "cuda/iface.h"

#include "cuda/driver/bandwidth.h"
#include "cuda/driver/submit.h"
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
    : IfaceBase(*runtime->process, runtime->process->address(runtime->process->new_iface_id())),
      runtime_(std::move(runtime)),
      offers_device_api_(!runtime_->cuda_ipc.is_in_use()),
      bytes_per_second_(runtime_->settings.bytes_per_second ? *runtime_->settings.bytes_per_second
                                                            : estimate_bandwidth_between_gpus()),
      alarm_(std::make_shared<const Alarm>(std::move(alarm))),
      failure_detector_(process(), *alarm_),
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

// The times are published figures for one copy between H100s, and are not measured.
//
// With no operation named, UCP is choosing lanes, and gives only one to the device "cuda". cuda_ipc
// claims NVLink's speed on every host, so there we claim just enough to keep that lane. UCP then
// keeps fast network lanes too, and divides each transfer by the true figure.
uct::Estimate Iface::estimate(abi::Operation operation) const noexcept
{
    constexpr double enough_to_keep_the_lane = 64e9;
    const bool competes =
        operation == abi::Operation::unspecified && !runtime_->settings.bytes_per_second;
    return {2.5e-6, 0, 1e-6, std::max(bytes_per_second_, competes ? enough_to_keep_the_lane : 0)};
}

// Wherever UCP has a lane for GPU memory, it passes messages between host or managed memory and the
// GPU through 512 MiB of GPU fragments. cuda_ipc gives it no such lane within one process. A
// worker's lane to itself must be cuda_copy's, which also serves UCP's own copies to and from the
// host.
Outcome Iface::check_suits(const IfaceAddress& peer) const
{
    if (peer.process != process().id()) {
        return Done{};
    }
    if (peer.iface == address().iface) {
        return failure(UCS_ERR_UNREACHABLE, "it is the same worker");
    }
    return runtime_->settings.reaches_own_process
               ? Outcome(Done{})
               : failure(UCS_ERR_UNREACHABLE,
                         "it is in the same process, and UCX_ZIPC_CUDA_SAME_PROCESS is off");
}

Result<Address> Iface::device_endpoint() const
{
    // Never freed: kernels may outlast the interface, and a free would wait for them.
    struct DeviceEndpoints {
        std::mutex mutex;
        std::map<ContextId, Address> by_context;
    };
    const std::optional<CUdevice> device = device_in_use();
    if (!device) {
        return failure(UCS_ERR_UNREACHABLE,
                       "a device endpoint was asked for with no GPU in use; select one first");
    }
    const auto entered = runtime_->contexts.enter(*device);
    if (!entered) {
        return entered.error();
    }
    auto& [mutex, by_context] = per_process<DeviceEndpoints>();
    const std::lock_guard lock(mutex);
    if (const auto known = by_context.find(entered->context->id()); known != by_context.end()) {
        return known->second;
    }
    const RelaxedCapture relaxed;
    const abi::DeviceEndpoint endpoint{abi::DeviceEndpoint::cuda_ipc};
    CUdeviceptr on_device = 0;
    Outcome made = driver().allocate(&on_device, sizeof(endpoint));
    if (made) {
        made = copy_and_wait({on_device, device_pointer(address_of(&endpoint)), sizeof(endpoint)});
    }
    if (!made) {
        return made.error();
    }
    return by_context[entered->context->id()] = Address{on_device};
}

unsigned Iface::progress()
{
    if (failure_detector_.is_due()) {
        failure_detector_.review<Endpoint>(*this);
    }
    return progress_list_.empty() ? 0 : progress_list_.resume_all();
}

bool Iface::arm()
{
    alarm_->fire_after(failure_detector_.longest_sleep().value_or(Alarm::never));
    bool may_sleep = !failure_detector_.has_news();
    for (Endpoint* endpoint : progress_list_) {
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
    for (Endpoint* endpoint : progress_list_) {
        busy |= endpoint->flush(uct::FlushKind::cancel, nullptr) == UCS_INPROGRESS;
    }
    return busy ? UCS_INPROGRESS : UCS_OK;
}

ucs_status_t Iface::fence()
{
    for (Endpoint* endpoint : progress_list_) {
        endpoint->fence();
    }
    return UCS_OK;
}

}  // namespace zipc::cuda
