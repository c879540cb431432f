#pragma once

#include "cuda/runtime.h"
#include "uct/shared_runtime.h"

namespace zipc::cuda {

// An unpacked key to a peer's GPU memory. Threads may share it.
class RemoteKey : public ForkStamp {
public:
    // Opens the memory, so that UCP can still choose another transport if that fails.
    static Result<std::unique_ptr<RemoteKey>> open(const Key& key, ucs_sys_device_t local_device);

    explicit RemoteKey(uct::OpenedKey<Runtime> opened) noexcept
        : runtime_(std::move(opened.runtime)), window_(std::move(opened.window))
    {
    }

    [[nodiscard]] const RemoteWindow& window() const noexcept { return window_; }

    // A device pointer, for the calling thread's device. It is valid until the key is released.
    Result<std::byte*> pointer_to(Address remote);

private:
    Result<Imports::Lease> map_on(CUdevice device);

    const std::shared_ptr<Runtime> runtime_;
    const RemoteWindow window_;

    std::mutex pinning_;
    std::vector<Imports::Lease> pinned_;
};

// Where in a peer's memory an operation starts.
struct Target {
    Address address;
    RemoteKey* key;  // Null if the caller gave none.
};

}  // namespace zipc::cuda
