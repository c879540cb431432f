#include "cuda/driver/driver.h"

#include "base/fork.h"
#include "base/log.h"

#include <dlfcn.h>

namespace zipc::cuda {
namespace {

Driver loaded;

bool bind_calls(void* library)
{
    // A library that is interposed on the driver comes first, as it would for a linked program.
    constexpr const char* lookup = "cuGetProcAddress_v2";
    auto* entry = ::dlsym(RTLD_DEFAULT, lookup);
    const auto find = reinterpret_cast<PFN_cuGetProcAddress_v12000>(
        entry != nullptr ? entry : ::dlsym(library, lookup));
    // A driver that lacks a symbol may say so by success and a null pointer.
    const auto bind = [find](auto& call, const char* symbol, int version) {
        call = {nullptr, symbol};
        return find != nullptr &&
               find(symbol, reinterpret_cast<void**>(&call.unchecked), version,
                    CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) == CUDA_SUCCESS &&
               call.unchecked != nullptr;
    };
    bool complete = true;
#define ZIPC_BIND(member, symbol, version) complete &= bind(loaded.member, #symbol, version);
    ZIPC_DRIVER_CALLS(ZIPC_BIND)
#undef ZIPC_BIND
    if (!complete) {
        log(UCS_LOG_LEVEL_DIAG, "zipc_cuda is off: it needs a driver for CUDA 12.0 or later");
    } else if (!bind(loaded.copy_batch, "cuMemcpyBatchAsync", 13000)) {
        bind(loaded.copy_batch_12_8, "cuMemcpyBatchAsync", 12080);
    }
    return complete;
}

}  // namespace

bool load_driver(Initialise initialise)
{
    // Never closed: the driver's threads and exit handlers outlive us.
    const bool may_start = initialise == Initialise::if_needed;
    auto* library =
        ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL | (may_start ? 0 : RTLD_NOLOAD));
    if (library == nullptr) {
        return false;
    }
    static const bool bound = bind_calls(library);
    // A child that is forked after cuInit cannot use the driver, so each process asks for itself.
    struct Readiness {
        std::atomic<bool> has_device{false};
    };
    std::atomic<bool>& has_device = per_process<Readiness>().has_device;
    int devices = 0;
    if (!has_device && bound && (!may_start || loaded.init.unchecked(0) == CUDA_SUCCESS) &&
        loaded.device_count.unchecked(&devices) == CUDA_SUCCESS && devices > 0) {
        has_device = true;
    }
    return has_device;
}

const Driver& driver() noexcept
{
    return loaded;
}

Error driver_failure(const char* call, CUresult code)
{
    const char* name = nullptr;
    loaded.error_name.unchecked(code, &name);
    const auto described = [&](ucs_status_t status, const char* remedy) {
        return failure(status, "%s failed with %s (%d)%s", call,
                       name == nullptr ? "an unknown error" : name, code, remedy);
    };
    switch (code) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return described(UCS_ERR_NO_MEMORY,
                         "; free GPU memory, or lower UCX_ZIPC_CUDA_CACHE_MAX_SIZE");
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_NOT_SUPPORTED:
        return described(UCS_ERR_UNSUPPORTED,
                         "; use GPUs that have peer access ('nvidia-smi topo -p2p w'), are both in "
                         "CUDA_VISIBLE_DEVICES, and are not separate MIG instances");
    case CUDA_ERROR_NOT_PERMITTED:
        return described(UCS_ERR_UNSUPPORTED,
                         "; for fabric handles, give both processes the same IMEX channel");
    default:
        return described(UCS_ERR_IO_ERROR, "");
    }
}

}  // namespace zipc::cuda
