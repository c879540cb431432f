#include "host/remote_key.h"

namespace zipc::host {

Result<std::unique_ptr<RemoteKey>> RemoteKey::open(const Key& key,
                                                   ucs_sys_device_t /*local_device*/)
{
    auto opened = uct::OpenedKey<Runtime>::open(key, MemoryKind::host);
    if (!opened) {
        return opened.error();
    }
    return std::make_unique<RemoteKey>(std::move(*opened));
}

Result<std::byte*> RemoteKey::pointer_to(Address remote)
{
    const ProcessId owner = window_.key().owner;
    if (!window_.admits(owner, {remote, 1})) {
        return window_.refusal(owner, {remote, 1});
    }
    const std::lock_guard lock(pinning_);
    if (!pinned_) {
        // Callers ask in order to find out, so private memory is no cause for a line in the log.
        const auto is_private = [this] { return window_.is(Sharing::unmappable); };
        auto lease = is_private() ? quiet_failure(UCS_ERR_UNREACHABLE)
                                  : runtime_->map(window_, runtime_->node->timeout());
        if (!lease) {
            return is_private() ? quiet_failure(UCS_ERR_UNREACHABLE) : lease.error();
        }
        pinned_ = std::move(*lease);
    }
    return (*pinned_)->local(remote);
}

}  // namespace zipc::host
