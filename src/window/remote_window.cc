#include "window/remote_window.h"

namespace zipc {

Result<RemoteWindow> RemoteWindow::open(LocalProcess& process, const Key& key)
{
    auto owner = process.peer(key.owner);
    if (!owner) {
        return Error{UCS_ERR_UNREACHABLE, "cannot use a remote key: " + owner.error().text};
    }
    return open(std::move(*owner), key);
}

Result<RemoteWindow> RemoteWindow::open(std::shared_ptr<Peer> owner, const Key& key)
{
    const TableView& table = owner->table();
    const Slot* slot = table.slot(key.window.slot);
    const std::optional<WindowFacts> facts = table.read(key.window);
    if (slot == nullptr || key.window.id == WindowId::none ||
        (facts && !facts->range.contains(key.range))) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "a remote key claims memory that pid %d did not register; "
                       "use keys as they were packed",
                       owner->rpc().pid());
    }
    return RemoteWindow(std::move(owner), key, *slot,
                        facts && key.is_mappable ? facts->backing : WindowId::none);
}

// In host memory the other windows may be of any kind, so their bytes go by address. GPU memory has
// no such path, so there they must lie in the same allocation, as for cuda_ipc.
std::optional<RemoteWindow> RemoteWindow::extended_to(ProcessId peer, Range access) const
{
    Key key = key_;
    key.range = access;
    key.is_mappable = key.kind == MemoryKind::cuda;
    const WindowId backing = key.is_mappable ? backing_ : WindowId::none;
    if (key.is_revocable || !admits(peer, key_.range) ||
        !owner_->table().shares({key.kind, access, backing})) {
        return std::nullopt;
    }
    return RemoteWindow(owner_, key, *slot_, backing);
}

Error RemoteWindow::refusal(ProcessId peer, Range access) const
{
    const pid_t pid = owner_->rpc().pid();
    if (key_.owner != peer) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "a remote key of pid %d was used on an endpoint to another process; "
                       "use the key that the endpoint's peer packed",
                       pid);
    }
    if (!owner_->is_alive()) {
        return owner_->departure();
    }
    if (!is_current() && key_.is_revocable) {
        return revoked_key();
    }
    if (!is_current()) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "a remote key is stale: pid %d has deregistered or freed its %zu bytes at "
                       "0x%llx; exchange a new key",
                       pid, key_.range.length, raw(key_.range.base));
    }
    return failure(UCS_ERR_INVALID_ADDR,
                   "%zu bytes at 0x%llx are out of bounds: the key of pid %d covers %zu bytes at "
                   "0x%llx; check the remote address and length",
                   access.length, raw(access.base), pid, key_.range.length, raw(key_.range.base));
}

Error missing_key(std::size_t length)
{
    return failure(UCS_ERR_INVALID_PARAM,
                   "a transfer of %zu bytes has no remote key; unpack the peer's key", length);
}

}  // namespace zipc
