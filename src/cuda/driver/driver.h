#pragma once

#include "base/bytes.h"
#include "base/ids.h"
#include "base/result.h"
#include "cuda/driver/toolkit.h"

namespace zipc::cuda {

// The status is UCS_ERR_UNSUPPORTED if the code says that the hardware or its set-up is the cause.
[[gnu::cold]] Error driver_failure(const char* call, CUresult code);

// One entry point of the driver.
template <typename Function>
struct Call;

template <typename... Arguments>
struct Call<CUresult (*)(Arguments...)> {
    Outcome operator()(Arguments... arguments) const
    {
        const CUresult code = unchecked(arguments...);
        return code == CUDA_SUCCESS ? Outcome(Done{}) : Outcome(driver_failure(name, code));
    }

    // For callers that tell the codes apart, and for giving things back, where nothing could be
    // done about a failure: at exit every call fails, and the driver has cleaned up by itself.
    CUresult (*unchecked)(Arguments...) = nullptr;
    const char* name = nullptr;
};

// Each is asked for at the version of its signature, since newer drivers change some.
// clang-format off
#define ZIPC_DRIVER_CALLS(CALL) \
    CALL(init, cuInit, 2000) \
    CALL(error_name, cuGetErrorName, 6000) \
    CALL(device_count, cuDeviceGetCount, 2000) \
    CALL(device_attribute, cuDeviceGetAttribute, 2000) \
    CALL(primary_retain, cuDevicePrimaryCtxRetain, 7000) \
    CALL(primary_release, cuDevicePrimaryCtxRelease, 11000) \
    CALL(primary_state, cuDevicePrimaryCtxGetState, 7000) \
    CALL(context_id, cuCtxGetId, 12000) \
    CALL(context_device, cuCtxGetDevice, 2000) \
    CALL(context_push, cuCtxPushCurrent, 4000) \
    CALL(context_pop, cuCtxPopCurrent, 4000) \
    CALL(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010) \
    CALL(pointer_attributes, cuPointerGetAttributes, 7000) \
    CALL(address_range, cuMemGetAddressRange, 3020) \
    CALL(allocate, cuMemAlloc, 3020) \
    CALL(free, cuMemFree, 3020) \
    CALL(ipc_get, cuIpcGetMemHandle, 4010) \
    CALL(ipc_open, cuIpcOpenMemHandle, 11000) \
    CALL(ipc_close, cuIpcCloseMemHandle, 4010) \
    CALL(vmm_retain, cuMemRetainAllocationHandle, 11000) \
    CALL(vmm_release, cuMemRelease, 10020) \
    CALL(vmm_properties, cuMemGetAllocationPropertiesFromHandle, 10020) \
    CALL(vmm_export, cuMemExportToShareableHandle, 10020) \
    CALL(vmm_import, cuMemImportFromShareableHandle, 10020) \
    CALL(vmm_reserve, cuMemAddressReserve, 10020) \
    CALL(vmm_unreserve, cuMemAddressFree, 10020) \
    CALL(vmm_map, cuMemMap, 10020) \
    CALL(vmm_unmap, cuMemUnmap, 10020) \
    CALL(vmm_set_access, cuMemSetAccess, 10020) \
    CALL(pool_export, cuMemPoolExportToShareableHandle, 11020) \
    CALL(pool_import, cuMemPoolImportFromShareableHandle, 11020) \
    CALL(pool_export_pointer, cuMemPoolExportPointer, 11020) \
    CALL(pool_import_pointer, cuMemPoolImportPointer, 11020) \
    CALL(pool_set_access, cuMemPoolSetAccess, 11020) \
    CALL(pool_destroy, cuMemPoolDestroy, 11020) \
    CALL(host_register, cuMemHostRegister, 6050) \
    CALL(host_unregister, cuMemHostUnregister, 4000) \
    CALL(host_device_pointer, cuMemHostGetDevicePointer, 3020) \
    CALL(stream_create, cuStreamCreate, 2000) \
    CALL(stream_destroy, cuStreamDestroy, 4000) \
    CALL(stream_query, cuStreamQuery, 2000) \
    CALL(stream_synchronize, cuStreamSynchronize, 2000) \
    CALL(stream_add_callback, cuStreamAddCallback, 5000) \
    CALL(stream_write, cuStreamWriteValue32, 11070) \
    CALL(copy, cuMemcpyAsync, 4000) \
    CALL(module_load, cuModuleLoadData, 2000) \
    CALL(module_unload, cuModuleUnload, 2000) \
    CALL(module_function, cuModuleGetFunction, 2000) \
    CALL(launch, cuLaunchKernel, 4000)

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name.
#define ZIPC_DECLARE(member, symbol, version) Call<PFN_##symbol##_v##version> member;
    ZIPC_DRIVER_CALLS(ZIPC_DECLARE)
#undef ZIPC_DECLARE
    // clang-format on

    // A driver has at most one of these: 13.0 dropped an argument, and before 12.8 there is none.
    Call<PFN_cuMemcpyBatchAsync_v13000> copy_batch;
    Call<PFN_cuMemcpyBatchAsync_v12080> copy_batch_12_8;
};

// Initialising CUDA takes time and memory, and a child that is forked afterwards cannot use it.
enum class Initialise { never, if_needed };

// False, in silence, unless the driver is initialised and has a device.
bool load_driver(Initialise initialise);

// Only after load_driver() has succeeded.
const Driver& driver() noexcept;

// While it lives, this thread may query, wait and allocate though another thread is capturing a
// graph. Otherwise the driver would refuse those calls, and spoil the capture.
class RelaxedCapture {
public:
    RelaxedCapture() noexcept
        : exchanged_(driver().exchange_capture_mode.unchecked(&mode_) == CUDA_SUCCESS)
    {
    }
    RelaxedCapture(const RelaxedCapture&) = delete;
    RelaxedCapture& operator=(const RelaxedCapture&) = delete;
    ~RelaxedCapture()
    {
        if (exchanged_) {
            driver().exchange_capture_mode.unchecked(&mode_);
        }
    }

private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
    const bool exchanged_;
};

// Pieces of virtual memory, and the blocks that small cudaMalloc allocations share, are aligned to
// this and are multiples of it.
constexpr std::size_t granule = 2 * MiB;

constexpr Range granules_under(Range range) noexcept
{
    const Address base{raw(range.base) / granule * granule};
    return {base, round_up(range.end() - base, granule)};
}

constexpr CUdeviceptr device_pointer(Address address) noexcept
{
    return raw(address);
}

}  // namespace zipc::cuda
