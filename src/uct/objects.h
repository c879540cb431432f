#pragma once

#include "base/clock.h"
#include "base/fork.h"
#include "base/result.h"
#include "peer/address.h"
#include "uct/abi.h"
#include "uct/sent_keys.h"
#include "window/local_process.h"

#include <unordered_set>

namespace zipc::uct {

// The bases of a transport's three objects. UCX's handles point at them.

struct DomainCaps {
    std::uint64_t served_types;      // UCS_BIT(UCS_MEMORY_TYPE_*).
    std::uint64_t registered_types;  // Those, and any whose keys only say "unreachable".
    bool allocates;

    [[nodiscard]] constexpr bool is_host() const noexcept
    {
        return served_types == UCS_BIT(UCS_MEMORY_TYPE_HOST);
    }
};

// Why a domain is asked whether it is available.
enum class Purpose { listing, opening };

class DomainBase : public abi::Md, public ForkStamp {
public:
    static constexpr bool comes_first = false;
    static constexpr bool has_device_api = false;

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

class EndpointBase;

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
                          const Opening& opening);

    [[nodiscard]] LocalProcess& process() const noexcept { return process_; }
    [[nodiscard]] const IfaceAddress& address() const noexcept { return address_; }
    Outcome reach(const IfaceAddress& peer) const;

    // A transport hides this if it declines some peers that it could reach.
    static Outcome check_suits(const IfaceAddress& /*peer*/) { return Done{}; }

    // The handler may not keep the bytes. The id is below UCT_AM_ID_MAX.
    void deliver(AmId id, Bytes message) const
    {
        const abi::AmHandler& handler = am[static_cast<std::size_t>(id)];
        handler.callback(handler.argument, message.data, message.size, 0);
    }

    // The visit must not make or destroy an endpoint.
    template <typename Endpoint, typename Visit>
    void for_each_endpoint(const Visit& visit) const
    {
        const std::lock_guard lock(endpoints_mutex_);
        for (EndpointBase* endpoint : endpoints_) {
            visit(static_cast<Endpoint&>(*endpoint));
        }
    }

    // Whether a message with this id may stand for a put, a get or an atomic. UCP has three such
    // ids. Of another user nothing is known, so then all count.
    [[nodiscard]] bool may_emulate_with(AmId id) const noexcept
    {
        return (emulation_ids_ >> raw(id) % UCT_AM_ID_MAX & 1U) != 0;
    }
    [[nodiscard]] bool belongs_to_ucp() const noexcept { return emulation_ids_ != UINT32_MAX; }

    // A callback that calls progress must not be handed the next event in the middle of its own.
    bool in_progress = false;

    // UCT_PROGRESS_SEND and UCT_PROGRESS_RECV, for an interface that serves requests.
    std::atomic<unsigned> enabled_progress{0};

protected:
    // The derived class keeps the process alive.
    IfaceBase(LocalProcess& process, const IfaceAddress& address) noexcept
        : abi::BaseIface{}, process_(process), address_(address)
    {
    }
    ~IfaceBase();

private:
    friend EndpointBase;

    LocalProcess& process_;
    const IfaceAddress address_;
    std::uint32_t emulation_ids_ = UINT32_MAX;
    bool joined_ = false;

    // With a network's wire-up, UCP's async thread makes endpoints while another thread makes
    // progress. Making one touches nothing else of the interface that can change.
    mutable std::mutex endpoints_mutex_;
    std::unordered_set<EndpointBase*> endpoints_;
};

class EndpointBase : public abi::BaseEp {
public:
    EndpointBase(const EndpointBase&) = delete;
    EndpointBase& operator=(const EndpointBase&) = delete;

    ucs_status_t join_ucx(IfaceBase& parent);

    // Call it before destroying an endpoint that has joined.
    void leave_iface() noexcept;

    [[nodiscard]] ProcessId peer() const noexcept { return peer_address_.process; }
    [[nodiscard]] const IfaceAddress& peer_address() const noexcept { return peer_address_; }

    std::optional<Clock::time_point> report_due;  // Of its peer's loss, once that has been seen.
    SentKeys sent_keys;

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

// Refuses a call on an object of the parent process.
[[gnu::cold]] ucs_status_t refuse_inherited() noexcept;

// Runs a call that a forked child may not make on what it inherited: the memory behind that is
// not mapped there.
template <typename Body>
[[gnu::always_inline]] inline auto unless_inherited(const ForkStamp& object, Body&& body) noexcept
    -> decltype(body())
{
    if (unlikely(object.inherited())) {
        return refuse_inherited();
    }
    return guarded(std::forward<Body>(body));
}

// Reports one operation as done, and runs the completion's callback after its last.
inline void complete(uct_completion_t& done, ucs_status_t status)
{
    uct_completion_update_status(&done, status);
    if (--done.count == 0) {
        done.func(&done);
    }
}

// For the put, get or am part of an interface's capabilities.
template <typename Limits>
void fill_limits(Limits& limits, std::size_t max_short, std::size_t max_bcopy,
                 std::size_t max_zcopy) noexcept
{
    limits.max_short = max_short;
    limits.max_bcopy = max_bcopy;
    limits.max_zcopy = max_zcopy;
    limits.max_iov = 16;  // Any number works, but UCP makes arrays of this size.
    limits.opt_zcopy_align = 1;
    limits.align_mtu = 1;
}

void fill_domain_attributes(abi::MdAttr& attributes, const DomainCaps& caps) noexcept;
void fill_perf_attributes(abi::PerfAttr& attributes, const Estimate& estimate) noexcept;
abi::Operation operation_asked_about(const abi::PerfAttr& attributes) noexcept;

}  // namespace zipc::uct
