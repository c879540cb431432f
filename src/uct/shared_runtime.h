#pragma once

#include "base/shared_instance.h"
#include "uct/common_config.h"
#include "window/remote_window.h"

namespace zipc::uct {

// A transport's process-wide state, made by the first of its domains. Its threads start here rather
// than on first use: UCP carries on without a domain that fails to open, but not without an
// interface or a key.
template <typename Runtime, typename Config>
Result<std::shared_ptr<Runtime>> open_runtime(const Config& config)
{
    const auto node_settings = config.common.node_settings();
    const auto own_settings = config.settings();
    if (!node_settings || !own_settings) {
        return node_settings ? own_settings.error() : node_settings.error();
    }
    return SharedInstance<Runtime>::get_or([&]() -> Result<std::shared_ptr<Runtime>> {
        auto node = Node::shared(*node_settings);
        if (!node) {
            return node.error();
        }
        return Runtime::start(std::move(*node),
                              config.common.cache_limits(Config::automatic_cache_limits),
                              *own_settings);
    });
}

// The base of an unpacked key, which keeps its runtime alive. UCX names no domain when it unpacks.
template <typename Runtime>
class KeyBase : public ForkStamp {
public:
    [[nodiscard]] const RemoteWindow& window() const noexcept { return window_; }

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
        auto window = RemoteWindow::open(*(*runtime)->node, key);
        if (!window) {
            return window.error();
        }
        return KeyBase(std::move(*runtime), std::move(*window));
    }

    // Whether a pointer to this byte may be handed out.
    Outcome check_byte(Address remote) const
    {
        const ProcessId owner = window_.key().owner;
        return window_.admits(owner, {remote, 1}) ? Outcome(Done{})
                                                  : window_.refusal(owner, {remote, 1});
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
};

}  // namespace zipc::uct
