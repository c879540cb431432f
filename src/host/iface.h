#pragma once

#include "host/domain.h"
#include "host/mover.h"
#include "uct/waiting_list.h"

namespace zipc::host {

class Endpoint;

// One worker's interface to host memory. UCX lets one thread at a time use it and its endpoints.
class Iface : public uct::IfaceBase {
public:
    using Domain = host::Domain;
    using Endpoint = host::Endpoint;

    static constexpr const char* device_name = "memory";
    static constexpr const char* title = "zipc transport";

    static constexpr std::size_t max_scattered_pieces = 0;

    static Result<std::unique_ptr<Iface>> open(Domain& domain);
    static void bind_operations(uct_iface_ops_t& ops) noexcept;
    static void fill_capabilities(decltype(uct_iface_attr_t::cap)& cap) noexcept;
    static uct::Estimate estimate(abi::Operation operation) noexcept;

    unsigned progress();

    // Nothing announces room in a peer's ring, so a worker with sends held up may not sleep.
    [[nodiscard]] bool arm() { return waiting_.empty() && inbox_->arm(); }
    [[nodiscard]] const Alarm& alarm() const noexcept { return inbox_->alarm(); }

    ucs_status_t fence() noexcept;

    // Every operation is complete when its call returns, so only the processor's order is left.
    static ucs_status_t flush(uct_completion_t* /*done*/) noexcept
    {
        __sync_synchronize();
        return UCS_OK;
    }

    [[nodiscard]] Mover& mover() noexcept { return mover_; }
    [[nodiscard]] Counters& counters() noexcept { return counters_; }

    // Endpoints for which progress has something to do.
    [[nodiscard]] uct::WaitingList<Endpoint>& waiting() noexcept { return waiting_; }

private:
    Iface(std::shared_ptr<Runtime> runtime, std::unique_ptr<Inbox> inbox);

    const std::shared_ptr<Runtime> runtime_;
    const std::unique_ptr<Inbox> inbox_;
    uct::WaitingList<Endpoint> waiting_;
    Counters counters_;
    Mover mover_;
    Subscription listed_;
};

}  // namespace zipc::host
