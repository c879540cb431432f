#pragma once

#include "host/runtime.h"
#include "uct/shared_runtime.h"

namespace zipc::host {

// An unpacked key to a peer's host memory. Threads may share it.
class RemoteKey : public uct::KeyBase<Runtime> {
public:
    static Result<std::unique_ptr<RemoteKey>> open(const Key& key, ucs_sys_device_t local_device);

    explicit RemoteKey(KeyBase unpacked) noexcept : KeyBase(std::move(unpacked)) {}

    // For an operation that outlasts its call. The copy pins nothing.
    RemoteKey(const RemoteKey& other) noexcept : KeyBase(other) {}
    RemoteKey& operator=(const RemoteKey&) = delete;
    ~RemoteKey() = default;

    // Two, because the fast path must not find a user's mapping, which needs further checks.
    [[nodiscard]] Imports::Cache::Hint& allocation_hint() noexcept { return allocation_hint_; }
    [[nodiscard]] Imports::Cache::Hint& user_mapping_hint() noexcept { return user_mapping_hint_; }

    // The pointer stays valid until the key is released.
    Result<std::byte*> pointer_to(Address remote);

private:
    Imports::Cache::Hint allocation_hint_;
    Imports::Cache::Hint user_mapping_hint_;

    std::mutex pinning_;
    std::optional<Imports::Cache::Lease> pinned_;
};

using Target = uct::Target<RemoteKey>;

// One contiguous piece of an operation, or what is left of it.
struct Stretch {
    Bytes local;
    Target target;
};

}  // namespace zipc::host
