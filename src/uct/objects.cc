#include "uct/objects.h"

#include "base/library.h"
#include "window/key.h"

#include <cstring>

namespace zipc::uct {
namespace {

constexpr int all_levels = -1;

bool asks_for(const abi::PerfAttr& attributes, abi::PerfAttr::Field field) noexcept
{
    return (attributes.field_mask >> static_cast<unsigned>(field) & 1U) != 0;
}

bool is_opened_by_ucp(const uct_iface_params_t& params)
{
    Dl_info holder{};
    return (params.field_mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER) != 0 &&
           ::dladdr(reinterpret_cast<const void*>(params.err_handler), &holder) != 0 &&
           file_name_starts_with(holder.dli_fname, "libucp");
}

}  // namespace

ucs_status_t IfaceBase::join_ucx(const uct_iface_ops_t& public_ops,
                                 const abi::InternalOps& private_ops, const Opening& opening)
{
    emulation_ids_ = is_opened_by_ucp(*opening.params) ? abi::ucp_emulation_ids : UINT32_MAX;
    const bool has_stats = (opening.params->field_mask & UCT_IFACE_PARAM_FIELD_STATS_ROOT) != 0;
    int levels = 1;
    const ucs_status_t status = abi::uct_base_iface_t_init(
        this, &abi::uct_base_iface_t_class, &levels, &public_ops, &private_ops, opening.domain,
        opening.worker, opening.params, opening.config,
        has_stats ? opening.params->stats_root : nullptr, opening.name);
    joined_ = status == UCS_OK;
    return status;
}

IfaceBase::~IfaceBase()
{
    if (joined_) {
        abi::uct_base_iface_progress_disable(this, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
        ucs_class_call_cleanup_chain(&abi::uct_base_iface_t_class,
                                     static_cast<abi::BaseIface*>(this), all_levels);
    }
}

Outcome IfaceBase::reach(const IfaceAddress& peer) const
{
    const auto owner = process_.peer(peer);
    if (owner) {
        return Done{};
    }
    // UCP asks again when a departed peer's wireup message arrives, and 1.13 aborts if the answer
    // has changed.
    bool has_endpoint = false;
    for_each_endpoint<EndpointBase>(
        [&](const EndpointBase& endpoint) { has_endpoint |= endpoint.peer() == peer.process; });
    if (has_endpoint) {
        return Done{};
    }
    if (owner.error().status == UCS_ERR_UNREACHABLE && peer.space != process_.space()) {
        return failure(UCS_ERR_REJECTED,
                       "its socket cannot be seen from here; let the containers share a network "
                       "namespace, or set UCX_ZIPC_DIR in each to one shared directory");
    }
    return owner.error();
}

ucs_status_t refuse_inherited() noexcept
{
    constexpr auto text =
        "a forked child cannot use what its parent opened; open UCX anew in the child";
    guarded([] {
        const bool is_new = per_process<LoggedCauses>().take_turn(text);
        log(is_new ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DEBUG, text);
    });
    return UCS_ERR_INVALID_PARAM;
}

ucs_status_t EndpointBase::join_ucx(IfaceBase& parent)
{
    int levels = 1;
    const ucs_status_t status =
        abi::uct_base_ep_t_init(this, &abi::uct_base_ep_t_class, &levels, &parent);
    joined_ = status == UCS_OK;
    if (joined_) {
        const std::lock_guard lock(parent.endpoints_mutex_);
        parent.endpoints_.insert(this);
    }
    return status;
}

void EndpointBase::leave_iface() noexcept
{
    auto& parent = *static_cast<IfaceBase*>(iface);
    const std::lock_guard lock(parent.endpoints_mutex_);
    parent.endpoints_.erase(this);
}

EndpointBase::~EndpointBase()
{
    if (joined_) {
        ucs_class_call_cleanup_chain(&abi::uct_base_ep_t_class, static_cast<abi::BaseEp*>(this),
                                     all_levels);
    }
}

void fill_domain_attributes(abi::MdAttr& attributes, const DomainCaps& caps) noexcept
{
    const std::uint64_t types = caps.registered_types;
    attributes.cap = {};
    // Peer-failure mode needs invalidation, which Key::is_revocable provides.
    attributes.cap.flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY | abi::invalidation_flags;
    if (caps.allocates) {
        attributes.cap.flags |= UCT_MD_FLAG_ALLOC | UCT_MD_FLAG_FIXED;
        attributes.cap.max_alloc = SIZE_MAX;
        attributes.cap.alloc_mem_types = caps.served_types;
    }
    // A GPU's local handle remembers the buffer's device, which saves asking the driver each time.
    if (!caps.is_host() || abi::ucp_reads_every_handle || abi::ucp_goes_by_registration_cost) {
        attributes.cap.flags |= UCT_MD_FLAG_NEED_MEMH;
    }
    attributes.cap.max_reg = SIZE_MAX;
    attributes.cap.reg_mem_types = types;
    attributes.cap.access_mem_types = caps.served_types;
    // The first is about what the kernel path takes for any transfer, however short.
    attributes.reg_cost = {caps.is_host() && abi::ucp_goes_by_registration_cost ? 5e-6 : 60e-9, 0};
    attributes.rkey_packed_size = sizeof(PackedKey);
    std::memset(&attributes.local_cpus, 0xff, sizeof(attributes.local_cpus));
#if ZIPC_SINCE(14)
    attributes.cap.cache_mem_types = types;  // UCP caches regardless, and asserts this.
#endif
#if ZIPC_SINCE(15)
    attributes.cap.reg_nonblock_mem_types = types;
#endif
#if ZIPC_SINCE(16)
    attributes.reg_alignment = 1;
#endif
}

abi::Operation operation_asked_about(const abi::PerfAttr& attributes) noexcept
{
    return asks_for(attributes, abi::PerfAttr::Field::operation) ? attributes.operation
                                                                 : abi::Operation::unspecified;
}

void fill_perf_attributes(abi::PerfAttr& attributes, const Estimate& estimate) noexcept
{
    using Field = abi::PerfAttr::Field;
    const auto fill = [&attributes](Field field, auto& target, auto value) {
        if (asks_for(attributes, field)) {
            target = value;
        }
    };
    const uct_ppn_bandwidth_t bandwidth{estimate.bytes_per_second, 0};
    fill(Field::send_pre_overhead, attributes.send_pre_overhead, estimate.send_seconds);
    fill(Field::send_post_overhead, attributes.send_post_overhead, 0.0);
    fill(Field::recv_overhead, attributes.recv_overhead, estimate.receive_seconds);
    fill(Field::bandwidth, attributes.bandwidth, bandwidth);
    fill(Field::latency, attributes.latency, ucs_linear_func_t{estimate.latency_seconds, 0});
    fill(Field::max_inflight_eps, attributes.max_inflight_eps, SIZE_MAX);
#if ZIPC_SINCE(17)
    fill(Field::flags, attributes.flags, 0U);
#endif
#if ZIPC_SINCE(19)
    fill(Field::path_bandwidth, attributes.path_bandwidth, bandwidth);
#endif
}

}  // namespace zipc::uct
