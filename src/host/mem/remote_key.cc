#include "host/mem/remote_key.h"

#include "base/own_memory.h"

namespace zipc::host {

Result<std::unique_ptr<RemoteKey>> RemoteKey::open(const Key& key,
                                                   ucs_sys_device_t /*local_device*/)
{
    auto opened = unpack(key, MemoryKind::host);
    if (!opened) {
        return opened.error();
    }
    return std::make_unique<RemoteKey>(std::move(*opened));
}

Result<std::byte*> RemoteKey::pointer_to(Address remote)
{
    if (const Outcome allowed = check_byte(remote); !allowed) {
        return allowed.error();
    }
    const std::lock_guard lock(pinning_);
    if (!pinned_) {
        // Callers ask in order to find out, so private memory is no cause for a line in the log.
        const auto is_private = [this] { return window().is(Sharing::unmappable); };
        auto lease = is_private() ? quiet_failure(UCS_ERR_UNREACHABLE)
                                  : runtime().importer.map_and_wait(window());
        if (!lease) {
            return is_private() ? quiet_failure(UCS_ERR_UNREACHABLE) : lease.error();
        }
        pinned_ = std::move(*lease);
    }
    // Unlike an allocation, a user's file may end before its mapping does.
    std::byte* pointer = (*pinned_)->local(remote);
    if (!window().has_backing() && !is_accessible({pointer, 1}, Access::read_only)) {
        return failure(UCS_ERR_INVALID_ADDR,
                       "0x%llx in pid %d has no page in its shared file; "
                       "extend the file, or make room for it",
                       raw(remote), window().owner()->rpc().pid());
    }
    return pointer;
}

}  // namespace zipc::host
