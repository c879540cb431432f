#pragma once

#include "cuda/export/window.h"
#include "cuda/runtime/remote_key.h"
#include "uct/objects.h"

namespace zipc::cuda {

class Domain : public uct::DomainBase {
public:
    using Config = cuda::Config;
    using Runtime = cuda::Runtime;
    using Memory = Window;
    using RemoteKey = cuda::RemoteKey;

    static constexpr const char* name = "zipc_cuda";
    static constexpr const char* title = "zipc_cuda memory domain";
    static constexpr const char* setting_prefix = "ZIPC_CUDA_";

    // UCP takes the default pool for managed memory too. Both are registered only so that zipc
    // hears of them, and can say why they are slow.
    static constexpr uct::DomainCaps caps{
        UCS_BIT(UCS_MEMORY_TYPE_CUDA),
        UCS_BIT(UCS_MEMORY_TYPE_CUDA) | UCS_BIT(UCS_MEMORY_TYPE_CUDA_MANAGED), false};

    // UCP unpacks keys in the order of the components, and ours must come before cuda_ipc's.
    static constexpr bool comes_first = true;
    static constexpr bool has_device_api = true;

    static bool is_available(uct::Purpose purpose);

    explicit Domain(std::shared_ptr<Runtime> runtime) : runtime_(std::move(runtime))
    {
        static_cast<void>(runtime_->cuda_ipc.is_in_use());
    }

    [[nodiscard]] const std::shared_ptr<Runtime>& runtime() const noexcept { return runtime_; }

    std::unique_ptr<Window> register_memory(Range range)
    {
        return std::make_unique<Window>(runtime_->exports, range);
    }

private:
    const std::shared_ptr<Runtime> runtime_;
};

}  // namespace zipc::cuda
