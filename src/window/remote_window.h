#pragma once

#include "window/key.h"
#include "window/local_process.h"

namespace zipc {

// The whole identity of a window, for caches.
struct GlobalWindowId {
    ProcessId owner = ProcessId::none;
    WindowId window = WindowId::none;

    friend bool operator==(const GlobalWindowId& left, const GlobalWindowId& right) noexcept
    {
        return likely(left.owner == right.owner) && likely(left.window == right.window);
    }

    struct Hash {
        std::size_t operator()(const GlobalWindowId& id) const noexcept
        {
            return mix(raw(id.owner), raw(id.window));
        }
    };
};

// An unpacked key: it decides whether an operation may touch the window.
class RemoteWindow {
public:
    // A key whose window has already ended unpacks too; its operations fail.
    static Result<RemoteWindow> open(LocalProcess& process, const Key& key);
    static Result<RemoteWindow> open(std::shared_ptr<Peer> owner, const Key& key);

    // A few loads that stay in the cache. `peer` is the process that the endpoint leads to.
    [[nodiscard]] bool admits(ProcessId peer, Range access) const noexcept
    {
        return likely(key_.owner == peer) && likely(key_.range.contains(access)) &&
               likely(slot_->id.load(std::memory_order_relaxed) == key_.window.id) &&
               likely(liveness_->is_held());
    }

    // False once the window has ended, or a revocable key's connection. Only slower paths may use
    // a revocable key, and they ask this too.
    [[nodiscard]] bool is_current() const noexcept
    {
        return slot_->id == key_.window.id &&
               (key_.connection.id == WindowId::none || owner_->table().lists(key_.connection));
    }

    // A key for an access that this one does not cover, if the owner has shared those bytes through
    // other keys. Other transports of one host ignore a key's range, and MPI libraries rely on
    // that.
    [[nodiscard]] std::optional<RemoteWindow> extended_to(ProcessId peer, Range access) const;

    // Why admits() or is_current() said no.
    [[nodiscard]] Error refusal(ProcessId peer, Range access) const;

    [[nodiscard]] const Key& key() const noexcept { return key_; }
    [[nodiscard]] const std::shared_ptr<Peer>& owner() const noexcept { return owner_; }
    [[nodiscard]] bool has_backing() const noexcept { return has_backing_; }
    [[nodiscard]] bool is(Sharing sharing) const noexcept
    {
        return key_.is_mappable ? slot_->is(sharing) : sharing == Sharing::unmappable;
    }

    // What a mapping would show: the allocation that the window lies in, or else the window itself.
    [[nodiscard]] GlobalWindowId backing() const noexcept { return {key_.owner, backing_}; }

private:
    RemoteWindow(std::shared_ptr<Peer> owner, const Key& key, const Slot& slot, WindowId backing)
        : key_(key),
          slot_(&slot),
          liveness_(&owner->table().header().liveness),
          backing_(backing != WindowId::none ? backing : key.window.id),
          owner_(std::move(owner)),
          has_backing_(backing != WindowId::none)
    {
    }

    Key key_;
    const Slot* slot_;
    const LivenessLock* liveness_;
    WindowId backing_;
    std::shared_ptr<Peer> owner_;
    bool has_backing_;
};

// Refuses a transfer that came with no key.
Error missing_key(std::size_t length);

}  // namespace zipc
