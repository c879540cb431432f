#pragma once

#include "cuda/domain.h"
#include "cuda/rma/transfer_queue.h"
#include "uct/peer_failure_detector.h"
#include "uct/progress_list.h"

namespace zipc::cuda {

class Endpoint;

// One worker's interface to GPU memory. UCX lets one thread at a time use it and its endpoints.
class Iface : public uct::IfaceBase {
public:
    using Domain = cuda::Domain;
    using Endpoint = cuda::Endpoint;

    static constexpr const char* device_name = "cuda";
    static constexpr const char* title = "zipc_cuda transport";
    static constexpr bool serves_requests = false;
    static constexpr std::size_t max_scattered_pieces = Batch::max_copies;

    static Result<std::unique_ptr<Iface>> open(Domain& domain);
    static void bind_operations(uct_iface_ops_t& ops) noexcept;
    static void fill_capabilities(decltype(uct_iface_attr_t::cap)& cap) noexcept;
    [[nodiscard]] uct::Estimate estimate(abi::Operation operation) const noexcept;

    // Fails if UCP had better not use zipc_cuda for that peer, though an endpoint would work.
    Outcome check_suits(const IfaceAddress& peer) const;

    // UCP's device API fails in a worker that has two transports of cuda_ipc's kind.
    [[nodiscard]] bool offers_device_api() const noexcept { return offers_device_api_; }

    // Where an abi::DeviceEndpoint lies on the calling thread's GPU. One serves all endpoints.
    [[nodiscard]] Result<Address> device_endpoint() const;

    unsigned progress();
    [[nodiscard]] bool arm();
    [[nodiscard]] const Descriptor& event_file() const noexcept { return alarm_->file(); }
    ucs_status_t flush(uct_completion_t* done);
    ucs_status_t fence();

    [[nodiscard]] Runtime& runtime() const noexcept { return *runtime_; }
    [[nodiscard]] Streams& streams() noexcept { return streams_; }

    // Endpoints take turns, so that one peer's small copies need not wait behind another's large.
    [[nodiscard]] Channel next_home_channel() noexcept { return Channel{endpoints_made_++}; }

    // Every endpoint with work outstanding is on it.
    [[nodiscard]] uct::ProgressList<Endpoint>& progress_list() noexcept { return progress_list_; }

private:
    Iface(std::shared_ptr<Runtime> runtime, Alarm alarm);

    const std::shared_ptr<Runtime> runtime_;
    const bool offers_device_api_;
    const double bytes_per_second_;
    const std::shared_ptr<const Alarm> alarm_;
    uct::PeerFailureDetector failure_detector_;
    Streams streams_;
    std::uint32_t endpoints_made_ = 0;
    uct::ProgressList<Endpoint> progress_list_;
};

}  // namespace zipc::cuda
