#include "cuda/legacy_import.h"

namespace zipc::cuda {
namespace {

class LegacyImport : public Import {
public:
    explicit LegacyImport(std::shared_ptr<Context> context) noexcept : context_(std::move(context))
    {
    }
    ~LegacyImport() override
    {
        if (base != 0) {
            context_->give_back([this] { driver().ipc_close.unchecked(base); });
        }
    }

private:
    std::shared_ptr<Context> context_;
};

}  // namespace

// The driver may refuse a handle while an old mapping of the same address is open. Copies may still
// be using that one; once they have drained, the reaper closes it.
Imported import_legacy(const CUipcMemHandle& handle, const std::shared_ptr<Context>& context,
                       Reaper& reaper, std::chrono::milliseconds patience)
{
    auto import = std::make_unique<LegacyImport>(context);
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (;;) {
        CUdeviceptr base = 0;
        const CUresult code =
            driver().ipc_open.unchecked(&base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        if (code == CUDA_SUCCESS) {
            import->base = base;
            return {std::move(import)};
        }
        Error error = driver_failure(driver().ipc_open.name, code);
        if (code != CUDA_ERROR_ALREADY_MAPPED) {
            return error;
        }
        if (std::chrono::steady_clock::now() >= deadline) {
            error.text += "; release older keys and pointers to that peer's freed memory";
            return error;
        }
        reaper.poke();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

}  // namespace zipc::cuda
