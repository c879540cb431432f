#pragma once

#include "cuda/driver/context.h"
#include "window/remote_window.h"

#include <set>

namespace zipc::cuda {

// Asks an owner for cuda_ipc's key to its probe allocation on the device of another allocation.
struct ProbeKeyRequest {
    static constexpr Opcode opcode = Opcode::gpu_probe_key;
    struct Reply {
        static constexpr std::size_t file_count = 0;
        std::array<std::byte, 256> key;  // UCP allows no longer one.
    };

    WindowId allocation;
};
using ProbeKey = ProbeKeyRequest::Reply;

// What zipc_cuda does so that it can run beside stock cuda_ipc.
//
// UCP has cuda_ipc unpack its part of every key, though the bytes go through zipc_cuda. cuda_ipc
// probes each remote GPU by opening the first cudaMalloc allocation that it meets, and never closes
// that. Once the owner has freed it, the driver refuses whatever is allocated at its address next.
// So an owner keeps a probe allocation that it never frees, and a peer gives cuda_ipc the key to
// that one first.
class CudaIpc {
public:
    // Whether some context of this process has been seen to use cuda_ipc. Threads may share it.
    [[nodiscard]] bool is_in_use();

    // The owner's side. The device's primary context must be current.
    void make_probe_allocation(const Context& context);
    [[nodiscard]] Result<ProbeKey> probe_key(CUdevice device);

    // The peer's side, before cuda_ipc sees the key to the window. The context must be current.
    void redirect_probe(const RemoteWindow& window, CUdevice local_device,
                        RpcClient::Timeout timeout);

private:
    std::atomic<bool> was_seen_{false};

    std::mutex mutex_;
    std::set<std::tuple<ProcessId, MemoryClass, CUdevice>> redirected_;
};

}  // namespace zipc::cuda
