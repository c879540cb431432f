#pragma once

#include "copy/pieces.h"
#include "uct/objects.h"

// Transports that stand in for hardware which the tests cannot have. They move bytes and apply
// atomics through the kernel, so like that hardware they need no call from the target. What matters
// is what they claim to UCP, for that decides which lanes are left to zipc.

namespace zipc::stand_in {

struct Model {
    const char* name;
    const char* device;
    uct_device_type_t device_type;
    std::uint64_t flags;  // UCT_IFACE_FLAG_*.
    uct::Estimate estimate;
};

ucs_status_t open_iface(const Model& model, abi::Md* md, uct_worker_h worker,
                        const uct_iface_params_t* params, const abi::IfaceConfig* config,
                        uct_iface_h* handle);

// Copies between this process and another.
ucs_status_t copy(Direction direction, pid_t peer, Bytes local, std::uint64_t remote);

}  // namespace zipc::stand_in
