#pragma once

#include "host/runtime.h"
#include "uct/shared_runtime.h"

namespace zipc::host {

// An unpacked key to a peer's host memory. Threads may share it.
class RemoteKey : public ForkStamp {
public:
    static Result<std::unique_ptr<RemoteKey>> open(const Key& key, ucs_sys_device_t local_device);

    explicit RemoteKey(uct::OpenedKey<Runtime> opened) noexcept
        : runtime_(std::move(opened.runtime)), window_(std::move(opened.window))
    {
    }

    // For an operation that outlasts its call. The copy pins nothing.
    RemoteKey(const RemoteKey& other) noexcept
        : ForkStamp(other), runtime_(other.runtime_), window_(other.window_)
    {
    }
    RemoteKey& operator=(const RemoteKey&) = delete;
    ~RemoteKey() = default;

    [[nodiscard]] const RemoteWindow& window() const noexcept { return window_; }

    // Two, because the fast path must not find a user's mapping, which needs further checks.
    [[nodiscard]] Imports::Cache::Hint& allocation_hint() noexcept { return allocation_hint_; }
    [[nodiscard]] Imports::Cache::Hint& user_mapping_hint() noexcept { return user_mapping_hint_; }

    // The pointer stays valid until the key is released.
    Result<std::byte*> pointer_to(Address remote);

private:
    const std::shared_ptr<Runtime> runtime_;
    const RemoteWindow window_;
    Imports::Cache::Hint allocation_hint_;
    Imports::Cache::Hint user_mapping_hint_;

    std::mutex pinning_;
    std::optional<Imports::Cache::Lease> pinned_;
};

// Where in a peer's memory an operation starts.
struct Target {
    Address address;
    RemoteKey* key;  // Null if the caller gave none.
};

// One contiguous piece of an operation, or what is left of it.
struct Stretch {
    Bytes local;
    Target target;
};

}  // namespace zipc::host
