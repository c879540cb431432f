#include "cuda/runtime/remote_key.h"

namespace zipc::cuda {

Result<std::unique_ptr<RemoteKey>> RemoteKey::open(const Key& key, ucs_sys_device_t local_device)
{
    auto opened = unpack(key, MemoryKind::cuda);
    if (!opened) {
        return opened.error();
    }
    auto unpacked = std::make_unique<RemoteKey>(std::move(*opened));
    if (const Outcome tried = unpacked->try_to_map(local_device); !tried) {
        unpacked->runtime().explain_detour("slower transports will take over", tried.error());
        return quiet_failure(UCS_ERR_UNREACHABLE);
    }
    return unpacked;
}

// Fails only if another transport would do better. A stale key's operations say what is wrong.
Outcome RemoteKey::try_to_map(ucs_sys_device_t local_device)
{
    Runtime& shared = runtime();
    if (!window().has_backing()) {
        return Done{};
    }
    std::optional<CUdevice> device = shared.contexts.device_known_to_ucx_as(local_device);
    device = device ? device : device_in_use();
    if (!device) {
        return Done{};  // There is nowhere to open it yet, so the first transfer finds out.
    }
    const auto entered = shared.contexts.enter(*device);
    if (!entered) {
        return entered.error();
    }
    // With no cache the mapping would close at once.
    if (shared.settings.caches) {
        const auto lease = shared.map(window(), entered->context);
        if (!lease && lease.error().status != UCS_ERR_BUSY) {
            return lease.error().status == UCS_ERR_INVALID_PARAM ? Outcome(Done{}) : lease.error();
        }
    }
    if (window().key().owner != shared.process->id()) {
        shared.cuda_ipc.redirect_probe(window(), *device, shared.process->timeout());
    }
    return Done{};
}

Result<Imports::Lease> RemoteKey::map_on(CUdevice device)
{
    const auto entered = runtime().contexts.enter(device);
    if (!entered) {
        return entered.error();
    }
    return runtime().map(window(), entered->context);
}

Result<std::byte*> RemoteKey::pointer_to(Address remote)
{
    if (const Outcome allowed = check_byte(remote); !allowed) {
        return allowed.error();
    }
    const std::optional<CUdevice> device = device_in_use();
    if (!device) {
        return failure(
            UCS_ERR_UNREACHABLE,
            "a pointer to GPU memory was asked for with no GPU in use; select one first");
    }
    auto lease = map_on(*device);
    if (!lease) {
        return Error{lease.error().status,
                     "cannot give a pointer to GPU memory of a peer: " + lease.error().text};
    }
    auto* pointer = reinterpret_cast<std::byte*>((*lease)->local(remote));
    const std::lock_guard lock(pinning_);
    const auto is_the_same = [&](const Imports::Lease& held) { return &*held == &**lease; };
    if (std::none_of(pinned_.begin(), pinned_.end(), is_the_same)) {
        pinned_.push_back(std::move(*lease));
    }
    return pointer;
}

}  // namespace zipc::cuda
