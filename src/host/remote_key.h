#pragma once

#include "host/runtime.h"
#include "uct/shared_runtime.h"

namespace zipc::host {

// An unpacked key to a peer's host memory. Threads may share it.
class RemoteKey : public ForkStamp {
public:
    // UCS_ERR_UNREACHABLE makes UCP carry the window's traffic in active messages instead.
    static Result<std::unique_ptr<RemoteKey>> open(const Key& key, ucs_sys_device_t local_device);

    explicit RemoteKey(uct::OpenedKey<Runtime> opened) noexcept
        : runtime_(std::move(opened.runtime)), window_(std::move(opened.window))
    {
    }

    [[nodiscard]] const RemoteWindow& window() const noexcept { return window_; }
    [[nodiscard]] Imports::Cache::Hint& hint() noexcept { return hint_; }

    // The pointer stays valid until the key is released.
    Result<std::byte*> pointer_to(Address remote);

private:
    const std::shared_ptr<Runtime> runtime_;
    const RemoteWindow window_;
    Imports::Cache::Hint hint_;

    std::mutex pinning_;
    std::optional<Imports::Cache::Lease> pinned_;
};

// Where in a peer's memory an operation starts.
struct Target {
    Address address;
    RemoteKey* key;  // Null if the caller gave none.
};

}  // namespace zipc::host
