#pragma once

#include "base/fork.h"
#include "base/result.h"
#include "peer/address.h"
#include "uct/abi.h"

namespace zipc::uct {

// The bases of a transport's three objects. UCX's handles point at them.

struct DomainCaps {
    std::uint64_t flags;  // UCT_MD_FLAG_*.
    ucs_memory_type_t memory_type;
    double registration_seconds;
};

class DomainBase : public abi::Md, public ForkStamp {
protected:
    DomainBase() noexcept : abi::Md{} {}
};

// What one operation costs, for UCP's choice of protocols.
struct Estimate {
    double send_seconds;
    double receive_seconds;
    double latency_seconds;
    double bytes_per_second;
};

enum class AmId : std::uint8_t {};

class IfaceBase : public abi::BaseIface, public ForkStamp {
public:
    struct Opening {
        abi::Md* domain;
        uct_worker_h worker;
        const uct_iface_params_t* params;
        const abi::IfaceConfig* config;
        const char* name;
    };

    IfaceBase(const IfaceBase&) = delete;
    IfaceBase& operator=(const IfaceBase&) = delete;

    ucs_status_t join_ucx(const uct_iface_ops_t& public_ops, const abi::InternalOps& private_ops,
                          const Opening& opening) noexcept;

    // The handler may not keep the bytes. The id is below UCT_AM_ID_MAX.
    void deliver(AmId id, Bytes message) const
    {
        const abi::AmHandler& handler = am[static_cast<std::size_t>(id)];
        handler.callback(handler.argument, message.data, message.size, 0);
    }

protected:
    IfaceBase() noexcept : abi::BaseIface{} {}
    ~IfaceBase();

private:
    bool joined_ = false;
};

class EndpointBase : public abi::BaseEp {
public:
    EndpointBase(const EndpointBase&) = delete;
    EndpointBase& operator=(const EndpointBase&) = delete;

    ucs_status_t join_ucx(IfaceBase& parent) noexcept;

    [[nodiscard]] const IfaceAddress& peer_address() const noexcept { return peer_address_; }

protected:
    explicit EndpointBase(const IfaceAddress& peer) noexcept : abi::BaseEp{}, peer_address_(peer) {}
    ~EndpointBase();

    // Runs the application's error handler, which may destroy this endpoint.
    void call_error_handler(ucs_status_t status)
    {
        abi::uct_iface_handle_ep_err(iface, this, status);
    }

private:
    const IfaceAddress peer_address_;
    bool joined_ = false;
};

void fill_domain_attributes(abi::MdAttr& attributes, const DomainCaps& caps) noexcept;
void fill_perf_attributes(abi::PerfAttr& attributes, const Estimate& estimate) noexcept;
abi::Operation operation_asked_about(const abi::PerfAttr& attributes) noexcept;

}  // namespace zipc::uct
