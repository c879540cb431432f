#include "host/remote_key.h"

#include "base/log.h"
#include "base/shared_instance.h"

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

Result<std::unique_ptr<RemoteKey>> RemoteKey::open(const Key& key)
{
    if (key.kind != MemoryKind::host) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "a remote key is not for host memory; unpack it with its own component");
    }
    if (key.window.id == WindowId::none) {
        return quiet_failure(UCS_ERR_UNREACHABLE);  // Its owner has said why.
    }
    auto runtime = SharedInstance<Runtime>::get_or([]() -> Result<std::shared_ptr<Runtime>> {
        return failure(UCS_ERR_UNREACHABLE,
                       "a remote key was unpacked with no zipc memory domain; open one first");
    });
    if (!runtime) {
        return runtime.error();
    }
    auto window = RemoteWindow::open(*(*runtime)->node, key);
    if (!window) {
        return window.error();
    }
    if (!has_path(*window)) {
        if (window->owner()->take_turn_to_warn()) {
            log(UCS_LOG_LEVEL_WARN, "a peer's private memory is reached only by messages: " +
                                        window->owner()->memory().error().text);
        }
        return quiet_failure(UCS_ERR_UNREACHABLE);
    }
    return std::make_unique<RemoteKey>(std::move(*runtime), std::move(*window));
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
        auto lease = runtime_->imports.map(window_, runtime_->node->timeout());
        if (!lease) {
            return lease.error();
        }
        pinned_ = std::move(*lease);
    }
    return (*pinned_)->local(remote);
}

}  // namespace zipc::host
