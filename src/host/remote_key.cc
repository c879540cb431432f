#include "host/remote_key.h"

#include "base/log.h"

namespace zipc::host {
namespace {

// Whether some path leads to the window. One that has ended needs none: it refuses everything.
bool has_path(const RemoteWindow& window)
{
    const Owner& owner = *window.owner();
    return window.has_backing() || owner.memory() || window.key().range.length == 0 ||
           !owner.table().lists(window.key().window);
}

}  // namespace

Result<std::unique_ptr<RemoteKey>> RemoteKey::open(const Key& key,
                                                   ucs_sys_device_t /*local_device*/)
{
    auto opened = uct::OpenedKey<Runtime>::open(key, MemoryKind::host);
    if (!opened) {
        return opened.error();
    }
    if (!has_path(opened->window)) {
        Owner& owner = *opened->window.owner();
        if (owner.take_turn_to_warn(MemoryKind::host)) {
            log(UCS_LOG_LEVEL_WARN, "a peer's private memory is reached only by messages: " +
                                        owner.memory().error().text);
        }
        return quiet_failure(UCS_ERR_UNREACHABLE);
    }
    return std::make_unique<RemoteKey>(std::move(*opened));
}

Result<std::byte*> RemoteKey::pointer_to(Address remote)
{
    const ProcessId owner = window_.key().owner;
    if (!window_.admits(owner, {remote, 1})) {
        return window_.refusal(owner, {remote, 1});
    }
    if (!window_.has_backing()) {
        return quiet_failure(UCS_ERR_UNREACHABLE);  // Callers ask in order to find out.
    }
    const std::lock_guard lock(pinning_);
    if (!pinned_) {
        auto lease = runtime_->map(window_, runtime_->node->timeout());
        if (!lease) {
            return lease.error();
        }
        pinned_ = std::move(*lease);
    }
    return (*pinned_)->local(remote);
}

}  // namespace zipc::host
