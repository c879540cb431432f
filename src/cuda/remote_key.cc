#include "cuda/remote_key.h"

#include "base/fallbacks.h"

namespace zipc::cuda {

Result<std::unique_ptr<RemoteKey>> RemoteKey::open(const Key& key, ucs_sys_device_t local_device)
{
    auto opened = unpack(key, MemoryKind::cuda);
    if (!opened) {
        return opened.error();
    }
    auto unpacked = std::make_unique<RemoteKey>(std::move(*opened));
    // With no cache the mapping would close at once, and with no device in use there is nowhere to
    // open it. Then the first transfer finds out.
    const bool worth_opening =
        unpacked->window().has_backing() && unpacked->runtime().settings.caches;
    std::optional<CUdevice> device;
    if (worth_opening) {
        device = unpacked->runtime().contexts.device_known_to_ucx_as(local_device);
        device = device ? device : device_in_use();
    }
    if (!device) {
        return unpacked;
    }
    const auto lease = unpacked->map_on(*device);
    // A stale key unpacks, and its operations say what is wrong.
    if (lease || lease.error().status == UCS_ERR_INVALID_PARAM) {
        return unpacked;
    }
    if (unpacked->window().owner()->take_turn_to_warn(MemoryKind::cuda)) {
        note_fallback("slower transports will take over: " + lease.error().text);
    }
    return quiet_failure(UCS_ERR_UNREACHABLE);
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
        return lease.error();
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
