#pragma once

#include "host/remote_key.h"
#include "uct/objects.h"

namespace zipc::host {

class Domain : public uct::DomainBase {
public:
    using Config = host::Config;
    using Memory = Window;
    using RemoteKey = host::RemoteKey;

    static constexpr const char* name = "zipc";
    static constexpr const char* title = "zipc memory domain";
    static constexpr const char* setting_prefix = "ZIPC_";
    static constexpr uct::DomainCaps caps{
        UCT_MD_FLAG_ALLOC | UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY, UCS_MEMORY_TYPE_HOST, 60e-9};

    static Result<std::unique_ptr<Domain>> open(const Config& config);

    explicit Domain(std::shared_ptr<Runtime> runtime) noexcept : runtime_(std::move(runtime)) {}

    [[nodiscard]] const std::shared_ptr<Runtime>& runtime() const noexcept { return runtime_; }

    Result<std::unique_ptr<Window>> allocate(std::size_t length)
    {
        return runtime_->exports.allocate(length);
    }

    std::unique_ptr<Window> register_memory(Range range)
    {
        return std::make_unique<Window>(runtime_->exports, range);
    }

private:
    const std::shared_ptr<Runtime> runtime_;
};

}  // namespace zipc::host
