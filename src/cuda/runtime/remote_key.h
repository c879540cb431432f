#pragma once

#include "cuda/runtime/runtime.h"
#include "uct/shared_runtime.h"

namespace zipc::cuda {

// An unpacked key to a peer's GPU memory. Threads may share it.
class RemoteKey : public uct::KeyBase<Runtime> {
public:
    // Opens the memory, so that UCP can still choose another transport if that fails.
    static Result<std::unique_ptr<RemoteKey>> open(const Key& key, ucs_sys_device_t local_device);

    explicit RemoteKey(KeyBase unpacked) noexcept : KeyBase(std::move(unpacked)) {}

    // A device pointer, for the calling thread's device. It is valid until the key is released.
    Result<std::byte*> pointer_to(Address remote);

    // Another key to the same memory, whose pointers last until that one is released.
    [[nodiscard]] std::unique_ptr<RemoteKey> duplicate() const
    {
        return std::make_unique<RemoteKey>(static_cast<const KeyBase&>(*this));
    }

private:
    Outcome try_to_map(ucs_sys_device_t local_device);
    Result<Imports::Lease> map_on(CUdevice device);

    std::mutex pinning_;
    std::vector<Imports::Lease> pinned_;
};

using Target = uct::Target<RemoteKey>;

}  // namespace zipc::cuda
