#pragma once

#include "base/job.h"
#include "base/log.h"
#include "uct/endpoint_thunks.h"
#include "uct/release.h"

#include <cstdio>

namespace zipc::uct {

// Turns UCX's calls on an interface, and those that make and end endpoints, into calls on an Iface.
template <typename Iface>
class IfaceThunks {
    using Domain = typename Iface::Domain;
    using Endpoint = typename Iface::Endpoint;

public:
    static ucs_status_t open(abi::Md* md, uct_worker_h worker, const uct_iface_params_t* params,
                             const abi::IfaceConfig* config, uct_iface_h* handle) noexcept
    {
        if ((params->open_mode & UCT_IFACE_OPEN_MODE_DEVICE) == 0) {
            return UCS_ERR_UNSUPPORTED;
        }
        return unless_inherited(*static_cast<Domain*>(md), [&] {
            static const uct_iface_ops_t ops = make_ops();
            static const abi::InternalOps internal_ops = make_internal_ops();
            auto opened = Iface::open(*static_cast<Domain*>(md));
            if (!opened) {
                return report(opened.error());
            }
            const ucs_status_t status =
                (*opened)->join_ucx(ops, internal_ops, {md, worker, params, config, Domain::name});
            if (status == UCS_OK) {
                if constexpr (Iface::serves_requests) {
                    abi::uct_base_iface_progress_enable_cb(opened->get(), on_worker_progress,
                                                           UCT_PROGRESS_RECV);
                }
                *handle = opened->release();
                job::note(job::Event::selected);
            }
            return status;
        });
    }

private:
    static Iface& self(uct_iface_h handle) noexcept { return *static_cast<Iface*>(handle); }

    static uct_iface_ops_t make_ops() noexcept
    {
        // A slot that no one fills refuses the call instead of crashing.
        std::array<abi::UnusedSlot, sizeof(uct_iface_ops_t) / sizeof(abi::UnusedSlot)> stubs{};
        stubs.fill(abi::unsupported);
        uct_iface_ops_t ops;
        std::memcpy(&ops, stubs.data(), sizeof(ops));

        Iface::bind_operations(ops);
        ops.ep_create = ep_create;
        ops.ep_destroy = ep_destroy;
        if constexpr (Iface::serves_requests) {
            ops.iface_progress_enable = [](uct_iface_h handle, unsigned flags) {
                self(handle).enabled_progress |= flags & (UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
            };
            ops.iface_progress_disable = [](uct_iface_h handle, unsigned flags) {
                self(handle).enabled_progress &= ~flags;
            };
        } else {
            ops.iface_progress_enable = abi::uct_base_iface_progress_enable;
            ops.iface_progress_disable = abi::uct_base_iface_progress_disable;
        }
        ops.iface_progress = progress;
        ops.iface_event_fd_get = event_fd_get;
        ops.iface_event_arm = event_arm;
        ops.iface_flush = flush;
        ops.iface_fence = fence;
        ops.iface_close = close;
        ops.iface_query = query;
        ops.iface_get_device_address = get_device_address;
        ops.iface_get_address = get_address;
        ops.iface_is_reachable = is_reachable;
        return ops;
    }

    static abi::InternalOps make_internal_ops() noexcept
    {
        abi::InternalOps ops{};
        ops.iface_estimate_perf = estimate_perf;
        ops.iface_vfs_refresh = [](uct_iface_h) {};
        ops.ep_query = ops.ep_invalidate = abi::unsupported;
#if ZIPC_SINCE(14)
        ops.ep_connect_to_ep_v2 = abi::unsupported;
#endif
#if ZIPC_SINCE(15)
        ops.iface_is_reachable_v2 = is_reachable_v2;
#endif
#if ZIPC_SINCE(16)
        ops.ep_is_connected = ep_is_connected;
#endif
#if ZIPC_SINCE(20)
        ops.ep_get_device_ep = [](auto...) { return UCS_ERR_UNSUPPORTED; };
#endif
#if ZIPC_ONLY_IN(20)
        ops.iface_query_v2 = abi::uct_iface_base_query_v2;
        ops.iface_mem_element_pack = abi::unsupported;
#endif
#if ZIPC_SINCE(22)
        ops.iface_query_v2 = query_v2;
        ops.ep_put_sgl_zcopy = EndpointThunks<Endpoint>::template sgl_zcopy<Direction::put>;
        ops.ep_get_sgl_zcopy = EndpointThunks<Endpoint>::template sgl_zcopy<Direction::get>;
        ops.ep_outstanding_purge = abi::unsupported;
        if constexpr (Domain::has_device_api) {
            ops.ep_get_device_ep = get_device_ep;
        }
#endif
        return ops;
    }

    static void close(uct_iface_h handle) noexcept
    {
        if (!self(handle).inherited()) {
            delete &self(handle);
        }
    }

    static ucs_status_t query(uct_iface_h handle, uct_iface_attr_t* attributes) noexcept
    {
        abi::uct_base_iface_query(&self(handle), attributes);
        const Estimate estimate = self(handle).estimate(abi::Operation::unspecified);
        attributes->overhead = estimate.send_seconds;
        attributes->latency = {estimate.latency_seconds, 0};
        attributes->bandwidth = {estimate.bytes_per_second, 0};
        attributes->device_addr_len = sizeof(DeviceAddress);
        attributes->iface_addr_len = sizeof(IfaceAddress);
        attributes->cap.event_flags =
            UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;
        attributes->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_PENDING |
                                UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE | UCT_IFACE_FLAG_EP_CHECK;
        Iface::fill_capabilities(attributes->cap);
#if ZIPC_SINCE(22)
        if constexpr (Domain::has_device_api) {
            attributes->cap.flags |=
                self(handle).offers_device_api() ? UCT_IFACE_FLAG_DEVICE_EP : 0;
        }
        attributes->ctl_device = UCS_SYS_DEVICE_ID_UNKNOWN;
#endif
        return UCS_OK;
    }

#if ZIPC_SINCE(22)
    static ucs_status_t query_v2(uct_iface_h handle, abi::IfaceAttrV2* attributes) noexcept
    {
        const ucs_status_t status = abi::uct_iface_base_query_v2(handle, attributes);
        const auto fill = [mask = attributes->field_mask](auto field, auto& target, auto value) {
            if ((mask & field) != 0) {
                target = value;
            }
        };
        using Latest = abi::IfaceAttrV2;
        constexpr std::size_t most = Iface::max_scattered_pieces;
        if (loaded_release() == Release{22}) {
            using Older = abi::IfaceAttrV2In1_22;
            auto& older = *reinterpret_cast<Older*>(attributes);
            fill(Older::has_max_put_count, older.max_put_sgl_zcopy_count, most);
            fill(Older::has_flags, older.flags, Latest::put_sgl_zcopy);
        } else {
            fill(Latest::has_max_put_count, attributes->max_put_sgl_zcopy_count, most);
            fill(Latest::has_max_get_count, attributes->max_get_sgl_zcopy_count, most);
            fill(Latest::has_flags, attributes->flags,
                 Latest::put_sgl_zcopy | Latest::get_sgl_zcopy);
        }
        return status;
    }

    static ucs_status_t get_device_ep(uct_ep_h ep, abi::DeviceEndpoint** on_device) noexcept
    {
        return unless_inherited(self(ep->iface), [&] {
            const auto found = self(ep->iface).device_endpoint();
            if (!found) {
                return report(found.error());
            }
            *on_device = reinterpret_cast<abi::DeviceEndpoint*>(raw(*found));
            return UCS_OK;
        });
    }
#endif

    static ucs_status_t estimate_perf(uct_iface_h handle, abi::PerfAttr* attributes) noexcept
    {
        fill_perf_attributes(*attributes,
                             self(handle).estimate(operation_asked_about(*attributes)));
        return UCS_OK;
    }

    static ucs_status_t get_device_address(uct_iface_h /*handle*/, uct_device_addr_t* out) noexcept
    {
        *reinterpret_cast<DeviceAddress*>(out) = DeviceAddress{};
        return UCS_OK;
    }

    static ucs_status_t get_address(uct_iface_h handle, uct_iface_addr_t* out) noexcept
    {
        *reinterpret_cast<IfaceAddress*>(out) = self(handle).address();
        return UCS_OK;
    }

    static const DeviceAddress* device_in(const abi::ReachableParams* params) noexcept
    {
        return (params->field_mask & abi::ReachableParams::has_device) != 0
                   ? reinterpret_cast<const DeviceAddress*>(params->device_addr)
                   : nullptr;
    }

    static const IfaceAddress* iface_in(const abi::ReachableParams* params) noexcept
    {
        return (params->field_mask & abi::ReachableParams::has_iface) != 0
                   ? reinterpret_cast<const IfaceAddress*>(params->iface_addr)
                   : nullptr;
    }

    static int is_reachable(uct_iface_h handle, const uct_device_addr_t* device,
                            const uct_iface_addr_t* iface) noexcept
    {
        using Params = abi::ReachableParams;
        const Params params{Params::has_device | Params::has_iface, device, iface, nullptr, 0};
        return is_reachable_v2(handle, &params);
    }

    static int is_reachable_v2(uct_iface_h handle, const abi::ReachableParams* params) noexcept
    {
        bool reachable = false;
        unless_inherited(self(handle), [&] {
            const IfaceAddress* peer = iface_in(params);
            Outcome outcome = check_addresses(device_in(params), peer);
            if (outcome && peer != nullptr) {
                outcome = self(handle).check_suits(*peer);
                outcome = outcome ? self(handle).reach(*peer) : outcome;
            }
            reachable = static_cast<bool>(outcome);
            if (!reachable) {
                give_reason(self(handle).process(), outcome.error(), params);
            }
            return UCS_OK;
        });
        return reachable ? 1 : 0;
    }

    // Other hosts and departed peers are ordinary. Anything else costs speed, so it is a warning.
    static void give_reason(LocalProcess& process, const Error& reason,
                            const abi::ReachableParams* params)
    {
        using Params = abi::ReachableParams;
        const bool ordinary =
            reason.status == UCS_ERR_UNREACHABLE || reason.status == UCS_ERR_CONNECTION_RESET;
        const std::string line = "a peer is unreachable: " + reason.text;
        if (ordinary) {
            log(UCS_LOG_LEVEL_DIAG, line);
        } else {
            process.explain_fallback(line);
        }
        constexpr std::uint64_t wants_text = Params::has_info | Params::has_info_length;
        if ((params->field_mask & wants_text) == wants_text && params->info_string != nullptr) {
            std::snprintf(params->info_string, params->info_string_length, "%s",
                          reason.text.c_str());
        }
    }

    static int ep_is_connected(uct_ep_h handle, const abi::ReachableParams* params) noexcept
    {
        const DeviceAddress* device = device_in(params);
        const IfaceAddress* peer = iface_in(params);
        const DeviceAddress here;
        const IfaceAddress& connected = static_cast<Endpoint*>(handle)->peer_address();
        return (device == nullptr || std::memcmp(device, &here, sizeof(here)) == 0) &&
               peer != nullptr && std::memcmp(peer, &connected, sizeof(connected)) == 0;
    }

    static ucs_status_t ep_create(const uct_ep_params_t* params, uct_ep_h* handle) noexcept
    {
        return unless_inherited(self(params->iface), [&] {
            constexpr std::uint64_t addresses =
                UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
            const auto* peer = reinterpret_cast<const IfaceAddress*>(params->iface_addr);
            if ((params->field_mask & addresses) != addresses || peer == nullptr) {
                return report(failure(UCS_ERR_INVALID_PARAM,
                                      "an endpoint was asked for with no address; pass the peer's "
                                      "device and interface addresses"));
            }
            const auto* device = reinterpret_cast<const DeviceAddress*>(params->dev_addr);
            if (const Outcome checked = check_addresses(device, peer); !checked) {
                return report(checked.error());
            }
            const Outcome reached = self(params->iface).reach(*peer);
            auto endpoint =
                reached ? Endpoint::connect(self(params->iface), *peer) : reached.error();
            if (!endpoint) {
                const auto& [status, text] = endpoint.error();
                return report({status == UCS_ERR_REJECTED ? UCS_ERR_UNREACHABLE : status,
                               "cannot create an endpoint: " + text});
            }
            const ucs_status_t status = (*endpoint)->join_ucx(self(params->iface));
            if (status == UCS_OK) {
                *handle = endpoint->release();
            }
            return status;
        });
    }

    static void ep_destroy(uct_ep_h handle) noexcept
    {
        if (!self(handle->iface).inherited()) {
            const std::unique_ptr<Endpoint> endpoint(static_cast<Endpoint*>(handle));
            endpoint->leave_iface();
            guarded([&] { endpoint->sent_keys.revoke(); });
        }
    }

    static unsigned progress(uct_iface_h handle) noexcept
    {
        unsigned events = 0;
        Iface& iface = self(handle);
        if (likely(!iface.inherited() && !iface.in_progress)) {
            iface.in_progress = true;
            guarded([&] { events = iface.progress(); });
            iface.in_progress = false;
        }
        return events;
    }

    // UCP disables an interface until it sends or hears a message, which a mere target of puts and
    // gets never does. So this one stays on the worker's list, and serves requests even while
    // disabled.
    static unsigned on_worker_progress(void* argument) noexcept
    {
        Iface& iface = *static_cast<Iface*>(static_cast<abi::BaseIface*>(argument));
        if (likely(iface.enabled_progress.load(std::memory_order_relaxed) != 0)) {
            return progress(&iface);
        }
        if (!iface.inherited()) {
            guarded([&] { iface.serve_requests(); });
        }
        return 0;
    }

    static ucs_status_t event_fd_get(uct_iface_h handle, int* descriptor) noexcept
    {
        *descriptor = self(handle).event_file().get();
        if (!self(handle).inherited()) {
            reserve_in_children(*descriptor);
        }
        return UCS_OK;
    }

    // UCP aborts on any answer but these two.
    static ucs_status_t event_arm(uct_iface_h handle, unsigned /*events*/) noexcept
    {
        bool armed = self(handle).inherited();
        guarded([&] { armed = armed || self(handle).arm(); });
        return armed ? UCS_OK : UCS_ERR_BUSY;
    }

    static ucs_status_t flush(uct_iface_h handle, unsigned /*flags*/,
                              uct_completion_t* done) noexcept
    {
        return self(handle).inherited() ? UCS_OK
                                        : guarded([&] { return self(handle).flush(done); });
    }

    static ucs_status_t fence(uct_iface_h handle, unsigned /*flags*/) noexcept
    {
        return unless_inherited(self(handle), [&] { return self(handle).fence(); });
    }
};

}  // namespace zipc::uct
