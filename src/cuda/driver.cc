#include "cuda/driver.h"

#include "base/fork.h"
#include "base/log.h"

#include <dlfcn.h>

#include <mutex>

namespace zipc::cuda {
namespace {

Driver loaded;

bool bind_calls()
{
    // Never closed: the driver's threads and exit handlers outlive us.
    auto* library = ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) {
        return false;
    }
    const auto find =
        reinterpret_cast<PFN_cuGetProcAddress_v12000>(::dlsym(library, "cuGetProcAddress_v2"));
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

// A child forked after cuInit cannot use the driver, so each process asks for itself.
struct Initialisation {
    std::once_flag once;
    bool has_device = false;
};

}  // namespace

bool load_driver()
{
    static const bool bound = bind_calls();
    auto& state = per_process<Initialisation>();
    std::call_once(state.once, [&state] {
        int devices = 0;
        state.has_device = bound && loaded.init.unchecked(0) == CUDA_SUCCESS &&
                           loaded.device_count.unchecked(&devices) == CUDA_SUCCESS && devices > 0;
    });
    return state.has_device;
}

const Driver& driver() noexcept
{
    return loaded;
}

Error driver_failure(const char* call, CUresult code)
{
    const char* name = nullptr;
    loaded.error_name.unchecked(code, &name);
    const bool no_memory = code == CUDA_ERROR_OUT_OF_MEMORY;
    return failure(no_memory ? UCS_ERR_NO_MEMORY : UCS_ERR_IO_ERROR, "%s failed with %s (%d)%s",
                   call, name == nullptr ? "an unknown error" : name, code,
                   no_memory ? "; free GPU memory, or lower UCX_ZIPC_CUDA_CACHE_MAX_SIZE" : "");
}

}  // namespace zipc::cuda
