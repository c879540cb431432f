#pragma once

#include "host/mem/runtime.h"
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

    // Two, because the fast path must not find a user's mapping, or any through a revocable key:
    // those need further checks.
    [[nodiscard]] Imports::Cache::Hint& fast_path_hint() noexcept { return fast_path_hint_; }
    [[nodiscard]] Imports::Cache::Hint& slow_path_hint() noexcept { return slow_path_hint_; }

    // False only the first time. Each rendezvous unpacks a key of its own.
    [[nodiscard]] bool note_get() noexcept
    {
        return likely(has_served_get_.load(std::memory_order_relaxed)) ||
               has_served_get_.exchange(true);
    }

    // The pointer stays valid until the key is released.
    Result<std::byte*> pointer_to(Address remote);

private:
    Imports::Cache::Hint fast_path_hint_;
    Imports::Cache::Hint slow_path_hint_;
    std::atomic<bool> has_served_get_{false};

    std::mutex pinning_;
    std::optional<Imports::Cache::Lease> pinned_;
};

using Target = uct::Target<RemoteKey>;

}  // namespace zipc::host
