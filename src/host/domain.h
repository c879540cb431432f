#pragma once

#include "host/remote_key.h"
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

    explicit Domain(std::shared_ptr<Runtime> runtime) noexcept : runtime_(std::move(runtime)) {}

    [[nodiscard]] const std::shared_ptr<Runtime>& runtime() const noexcept { return runtime_; }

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
};

}  // namespace zipc::host
