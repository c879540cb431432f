#pragma once

#include "host/mem/remote_key.h"
#include "host/target/connection_service.h"
#include "uct/objects.h"

namespace zipc::host {

class Domain : public uct::DomainBase {
public:
    using Config = host::Config;
    using Runtime = host::Runtime;
    using Memory = Window;
    using RemoteKey = host::RemoteKey;

    static constexpr const char* name = "zipc";
    static constexpr const char* title = "zipc memory domain";
    static constexpr const char* setting_prefix = "ZIPC_";
    static constexpr uct::DomainCaps caps{UCS_BIT(UCS_MEMORY_TYPE_HOST),
                                          UCS_BIT(UCS_MEMORY_TYPE_HOST), true};

    static bool is_available(uct::Purpose /*purpose*/) noexcept { return true; }

    explicit Domain(std::shared_ptr<Runtime> runtime)
        : runtime_(std::move(runtime)), connections_(ConnectionService::shared(runtime_))
    {
    }

    [[nodiscard]] const std::shared_ptr<Runtime>& runtime() const noexcept { return runtime_; }

    [[nodiscard]] const std::shared_ptr<ConnectionService>& connections() const noexcept
    {
        return connections_;
    }

    Result<std::unique_ptr<Window>> allocate(std::size_t length, std::optional<Address> fixed)
    {
        return runtime_->exports.allocate(length, fixed);
    }

    std::unique_ptr<Window> register_memory(Range range)
    {
        return std::make_unique<Window>(runtime_->exports, range);
    }

private:
    const std::shared_ptr<Runtime> runtime_;
    const std::shared_ptr<ConnectionService> connections_;
};

}  // namespace zipc::host
