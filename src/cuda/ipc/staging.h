#pragma once

#include "copy/pieces.h"
#include "cuda/driver/driver.h"
#include "window/remote_window.h"

// Transfers through host memory, for a key that UCP has already given to zipc_cuda but whose memory
// cannot be mapped now. The owner's service thread makes its half of each copy.

namespace zipc::cuda {

// The host buffer comes with it, as a file.
struct StagedCopyRequest {
    static constexpr Opcode opcode = Opcode::gpu_staged_copy;
    static constexpr std::size_t max_length = MiB;  // The service thread has others to serve.
    struct Reply {
        static constexpr std::size_t file_count = 0;
    };

    WindowId allocation;
    WindowId window;
    SlotIndex slot;
    std::uint32_t is_put;
    Range range;
};
static_assert(std::has_unique_object_representations_v<StagedCopyRequest>);

struct StagedCopy {
    Range local;
    const RemoteWindow* window;
    Address remote;
};

// Returns when the bytes have arrived. Adds to `moved` as they do. A context must be current.
Outcome copy_through_host(Direction direction, const StagedCopy& copy, RpcClient::Timeout timeout,
                          std::size_t& moved);

// The owner's half, once it has checked the range. A context must be current.
Outcome serve_staged_copy(const StagedCopyRequest& request, const Message& message);

}  // namespace zipc::cuda
