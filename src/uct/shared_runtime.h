#pragma once

#include "base/shared_instance.h"
#include "uct/common_config.h"
#include "window/remote_window.h"

#include <forward_list>

namespace zipc::uct {

// A transport's process-wide state, made by the first of its domains. Its threads start here rather
// than on first use: UCP carries on without a domain that fails to open, but not without an
// interface or a key.
template <typename Runtime, typename Config>
Result<std::shared_ptr<Runtime>> open_runtime(const Config& config)
{
    const auto process_settings = config.common.process_settings();
    const auto own_settings = config.settings();
    if (!process_settings || !own_settings) {
        return process_settings ? own_settings.error() : process_settings.error();
    }
    return SharedInstance<Runtime>::get_or([&]() -> Result<std::shared_ptr<Runtime>> {
        auto process = LocalProcess::shared(*process_settings);
        if (!process) {
            return process.error();
        }
        return Runtime::start(std::move(*process),
                              config.common.cache_limits(Config::automatic_cache_limits),
                              *own_settings);
    });
}

// The base of an unpacked key, which keeps its runtime alive. UCX names no domain when it unpacks.
template <typename Runtime>
class KeyBase : public ForkStamp {
public:
    [[nodiscard]] const RemoteWindow& window() const noexcept { return window_; }

    // See RemoteWindow::extended_to().
    [[nodiscard]] std::optional<KeyBase> extended_to(ProcessId peer, Range access) const
    {
        auto window = window_.extended_to(peer, access);
        return window ? std::optional(KeyBase(runtime_, std::move(*window))) : std::nullopt;
    }

protected:
    static Result<KeyBase> unpack(const Key& key, MemoryKind kind)
    {
        if (key.kind != kind) {
            return failure(UCS_ERR_INVALID_PARAM,
                           "a remote key is for another kind of memory; "
                           "unpack it with the component that packed it");
        }
        if (key.window.id == WindowId::none) {
            return quiet_failure(UCS_ERR_UNREACHABLE);  // Its owner has said why.
        }
        auto runtime = SharedInstance<Runtime>::get_or([]() -> Result<std::shared_ptr<Runtime>> {
            return failure(UCS_ERR_UNREACHABLE,
                           "a remote key was unpacked with no memory domain; open one first");
        });
        if (!runtime) {
            return runtime.error();
        }
        auto window = RemoteWindow::open(*(*runtime)->process, key);
        if (!window) {
            return window.error();
        }
        return KeyBase(std::move(*runtime), std::move(*window));
    }

    // Whether a pointer to this byte may be handed out. A pointer cannot be revoked. Callers try a
    // key on any address in order to find out, so one outside it is no cause for a line in the log.
    Outcome check_byte(Address remote) const
    {
        const Key& key = window_.key();
        if (!key.range.contains({remote, 1}) || key.is_revocable) {
            return quiet_failure(key.is_revocable ? UCS_ERR_UNREACHABLE : UCS_ERR_INVALID_ADDR);
        }
        return window_.admits(key.owner, {remote, 1}) ? Outcome(Done{})
                                                      : window_.refusal(key.owner, {remote, 1});
    }

    [[nodiscard]] Runtime& runtime() const noexcept { return *runtime_; }

private:
    KeyBase(std::shared_ptr<Runtime> runtime, RemoteWindow window) noexcept
        : runtime_(std::move(runtime)), window_(std::move(window))
    {
    }

    std::shared_ptr<Runtime> runtime_;
    RemoteWindow window_;
};

// Where in a peer's memory an operation starts.
template <typename RemoteKey>
struct Target {
    Address address;
    RemoteKey* key;  // Null if the caller gave none.

    [[nodiscard]] WindowId window_id() const noexcept
    {
        return key != nullptr ? key->window().key().window.id : WindowId::none;
    }
};

// Decides whether an endpoint's operations may touch the bytes that they name, past the fast path.
template <typename RemoteKey>
class AccessCheck {
public:
    explicit AccessCheck(ProcessId peer) noexcept : peer_(peer) {}

    // It may replace the target's key by one that lasts until the next call of start_operation().
    Outcome admit(Target<RemoteKey>& target, std::size_t length)
    {
        if (target.key == nullptr) {
            return missing_key(length);
        }
        const Range access{target.address, length};
        const RemoteWindow& window = target.key->window();
        if (likely(window.admits(peer_, access) && window.is_current())) {
            return Done{};
        }
        auto extended = target.key->extended_to(peer_, access);
        if (!extended) {
            return window.refusal(peer_, access);
        }
        target.key = &extended_keys_.emplace_front(std::move(*extended));
        return Done{};
    }

    void start_operation() noexcept { extended_keys_.clear(); }

private:
    const ProcessId peer_;
    std::forward_list<RemoteKey> extended_keys_;
};

}  // namespace zipc::uct
