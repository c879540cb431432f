// What every call goes through, the tests' controls, and looking calls up by name.

#include "fake_cuda/driver.h"

#include <cudaTypedefs.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace zipc::fake_cuda {
namespace {

struct CallLog {
    std::map<std::string_view, std::uint64_t> calls;
    std::uint64_t all_calls = 0;
    std::string failing_name;  // Empty for any.
    std::uint64_t calls_until_failure = 0;
    CUresult failure = CUDA_SUCCESS;
};

CallLog& call_log()
{
    static auto* const instance = new CallLog;
    return *instance;
}

thread_local std::uint64_t thread_calls = 0;

// Returns the injected failure, if this call is to have it.
CUresult count_call(std::string_view name)
{
    CallLog& log = call_log();
    ++thread_calls;
    ++log.all_calls;
    ++log.calls[name];
    const bool matches = log.failing_name.empty() || log.failing_name == name;
    const bool due = matches && log.calls_until_failure > 0 && --log.calls_until_failure == 0;
    return due ? log.failure : CUDA_SUCCESS;
}

CUresult refusal_for(Needs needs)
{
    if (needs >= Needs::initialisation && driver().phase != Driver::Phase::running) {
        return driver().phase == Driver::Phase::exited ? CUDA_ERROR_DEINITIALIZED
                                                       : CUDA_ERROR_NOT_INITIALIZED;
    }
    if (needs < Needs::context) {
        return CUDA_SUCCESS;
    }
    if (current_context() == nullptr) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    return current_context()->alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

std::uint64_t objects_in(const Region& region)
{
    std::uint64_t openings = 0;
    for (const auto& [address, opening] : region.openings) {
        openings += opening.count;
    }
    if (region.kind == Region::Kind::opened) {
        return openings;
    }
    return region.kind == Region::Kind::registered_alias ? 0 : 1;
}

const char* name_of(CUresult error)
{
#define ERROR(name)         \
    case CUDA_ERROR_##name: \
        return "CUDA_ERROR_" #name
    switch (error) {
        ERROR(ALREADY_MAPPED);
        ERROR(CONTEXT_IS_DESTROYED);
        ERROR(DEINITIALIZED);
        ERROR(ECC_UNCORRECTABLE);
        ERROR(HOST_MEMORY_ALREADY_REGISTERED);
        ERROR(HOST_MEMORY_NOT_REGISTERED);
        ERROR(ILLEGAL_ADDRESS);
        ERROR(INVALID_CONTEXT);
        ERROR(INVALID_DEVICE);
        ERROR(INVALID_HANDLE);
        ERROR(INVALID_IMAGE);
        ERROR(INVALID_PTX);
        ERROR(INVALID_VALUE);
        ERROR(LAUNCH_FAILED);
        ERROR(LAUNCH_OUT_OF_RESOURCES);
        ERROR(MAP_FAILED);
        ERROR(NO_BINARY_FOR_GPU);
        ERROR(NO_DEVICE);
        ERROR(NOT_FOUND);
        ERROR(NOT_INITIALIZED);
        ERROR(NOT_PERMITTED);
        ERROR(NOT_READY);
        ERROR(NOT_SUPPORTED);
        ERROR(OPERATING_SYSTEM);
        ERROR(OUT_OF_MEMORY);
        ERROR(PEER_ACCESS_UNSUPPORTED);
        ERROR(STREAM_CAPTURE_INVALIDATED);
        ERROR(STREAM_CAPTURE_UNSUPPORTED);
        ERROR(TOO_MANY_PEERS);
        ERROR(UNKNOWN);
        ERROR(UNSUPPORTED_PTX_VERSION);
    case CUDA_SUCCESS:
        return "CUDA_SUCCESS";
    default:
        return nullptr;
    }
#undef ERROR
}

CUresult describe(const char* name, CUresult error, const char** text)
{
    return call(name, Needs::nothing, [&] {
        *text = name_of(error);
        return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    });
}

struct Entry {
    std::string_view name;
    int version;
    void* function;
};

// Within a name, oldest first. The cast checks each function against its version's type.
const auto& entries()
{
#define ENTRY_AS(name, version, function) \
    (Entry{#name, version, reinterpret_cast<void*>(PFN_##name##_v##version{function})})
#define ENTRY(name, version) \
    (Entry{#name, version, reinterpret_cast<void*>(PFN_##name##_v##version{name})})
    static const std::array all{
        ENTRY_AS(cuCtxCreate, 3020, create_context_3020),
        ENTRY_AS(cuCtxCreate, 11040, create_context_11040),
        ENTRY(cuCtxCreate, 12050),
        ENTRY(cuCtxDestroy, 4000),
        ENTRY(cuCtxGetCurrent, 4000),
        ENTRY(cuCtxGetDevice, 2000),
        ENTRY_AS(cuCtxGetDevice, 13000, cuCtxGetDevice_v2),
        ENTRY(cuCtxGetFlags, 7000),
        ENTRY(cuCtxGetId, 12000),
        ENTRY(cuCtxPopCurrent, 4000),
        ENTRY(cuCtxPushCurrent, 4000),
        ENTRY(cuCtxSetCurrent, 4000),
        ENTRY(cuCtxSetFlags, 12010),
        ENTRY(cuCtxSynchronize, 2000),
        ENTRY_AS(cuCtxSynchronize, 13000, cuCtxSynchronize_v2),
        ENTRY(cuDeviceCanAccessPeer, 4000),
        ENTRY(cuDeviceGet, 2000),
        ENTRY(cuDeviceGetAttribute, 2000),
        ENTRY(cuDeviceGetCount, 2000),
        ENTRY(cuDeviceGetName, 2000),
        ENTRY(cuDeviceGetUuid, 9020),
        ENTRY(cuDevicePrimaryCtxGetState, 7000),
        ENTRY(cuDevicePrimaryCtxRelease, 11000),
        ENTRY(cuDevicePrimaryCtxReset, 11000),
        ENTRY(cuDevicePrimaryCtxRetain, 7000),
        ENTRY(cuDeviceTotalMem, 3020),
        ENTRY(cuDriverGetVersion, 2020),
        ENTRY(cuEventCreate, 2000),
        ENTRY(cuEventDestroy, 4000),
        ENTRY(cuEventQuery, 2000),
        ENTRY(cuEventRecord, 2000),
        ENTRY(cuGetErrorName, 6000),
        ENTRY(cuGetErrorString, 6000),
        ENTRY(cuGetProcAddress, 12000),
        ENTRY(cuInit, 2000),
        ENTRY(cuIpcCloseMemHandle, 4010),
        ENTRY(cuIpcGetMemHandle, 4010),
        ENTRY(cuIpcOpenMemHandle, 11000),
        ENTRY(cuLaunchKernel, 4000),
        ENTRY(cuMemAddressFree, 10020),
        ENTRY(cuMemAddressReserve, 10020),
        ENTRY(cuMemAlloc, 3020),
        ENTRY(cuMemAllocAsync, 11020),
        ENTRY(cuMemAllocFromPoolAsync, 11020),
        ENTRY(cuMemAllocManaged, 6000),
        ENTRY(cuMemCreate, 10020),
        ENTRY(cuMemExportToShareableHandle, 10020),
        ENTRY(cuMemFree, 3020),
        ENTRY(cuMemFreeAsync, 11020),
        ENTRY(cuMemGetAddressRange, 3020),
        ENTRY(cuMemGetAllocationGranularity, 10020),
        ENTRY(cuMemGetAllocationPropertiesFromHandle, 10020),
        ENTRY(cuMemGetInfo, 3020),
        ENTRY(cuMemHostGetDevicePointer, 3020),
        ENTRY(cuMemHostRegister, 6050),
        ENTRY(cuMemHostUnregister, 4000),
        ENTRY(cuMemImportFromShareableHandle, 10020),
        ENTRY(cuMemMap, 10020),
        ENTRY(cuMemPoolCreate, 11020),
        ENTRY(cuMemPoolDestroy, 11020),
        ENTRY(cuMemPoolExportPointer, 11020),
        ENTRY(cuMemPoolExportToShareableHandle, 11020),
        ENTRY(cuMemPoolImportFromShareableHandle, 11020),
        ENTRY(cuMemPoolImportPointer, 11020),
        ENTRY(cuMemPoolSetAccess, 11020),
        ENTRY(cuMemRangeGetAttribute, 8000),
        ENTRY(cuMemRelease, 10020),
        ENTRY(cuMemRetainAllocationHandle, 11000),
        ENTRY(cuMemSetAccess, 10020),
        ENTRY(cuMemUnmap, 10020),
        ENTRY(cuMemcpyAsync, 4000),
        ENTRY_AS(cuMemcpyBatchAsync, 12080, copy_batch_12080),
        ENTRY(cuMemcpyBatchAsync, 13000),
        ENTRY(cuMemcpyDtoDAsync, 3020),
        ENTRY(cuMemcpyDtoH, 3020),
        ENTRY(cuMemcpyHtoD, 3020),
        ENTRY(cuModuleGetFunction, 2000),
        ENTRY(cuModuleLoadData, 2000),
        ENTRY(cuModuleUnload, 2000),
        ENTRY(cuPointerGetAttribute, 4000),
        ENTRY(cuPointerGetAttributes, 7000),
        ENTRY(cuPointerSetAttribute, 6000),
        ENTRY(cuStreamAddCallback, 5000),
        ENTRY(cuStreamBeginCapture, 10010),
        ENTRY(cuStreamCreate, 2000),
        ENTRY(cuStreamDestroy, 4000),
        ENTRY(cuStreamEndCapture, 10000),
        ENTRY(cuStreamQuery, 2000),
        ENTRY(cuStreamSynchronize, 2000),
        ENTRY(cuStreamWriteValue32, 11070),
        ENTRY(cuThreadExchangeStreamCaptureMode, 10010),
    };
#undef ENTRY
#undef ENTRY_AS
    return all;
}

}  // namespace

void breach(const char* format, ...)
{
    std::array<char, 256> line{};
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(line.data(), line.size(), format, arguments);
    va_end(arguments);
    std::fprintf(stderr, "fake CUDA: breach of contract: %s\n", line.data());
    std::abort();
}

// Never destroyed, since calls may come from any destructor.
Driver& driver()
{
    static auto* const instance = new Driver;
    return *instance;
}

Call::Call(const char* name, Needs needs)
    : lock(driver().mutex), refusal(refusal_for(needs)), failure(count_call(name))
{
    if (on_worker_thread()) {
        breach("%s was called from a stream callback", name);
    }
    if (refusal == CUDA_SUCCESS) {
        refusal = check_capture(name);
    }
    if (refusal == CUDA_SUCCESS && failure == CUDA_SUCCESS && needs >= Needs::no_fault) {
        failure = driver().fault;
    }
}

}  // namespace zipc::fake_cuda

using namespace zipc::fake_cuda;

CUresult cuGetErrorName(CUresult error, const char** text)
{
    return describe("cuGetErrorName", error, text);
}

CUresult cuGetErrorString(CUresult error, const char** text)
{
    return describe("cuGetErrorString", error, text);
}

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* outcome)
{
    return call("cuGetProcAddress", Needs::nothing, [&] {
        const int newest = driver_version();
        if (version > newest) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        *function = nullptr;
        auto found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
        for (const Entry& entry : entries()) {
            if (entry.name == name && entry.version <= version) {
                *function = entry.function;
                found = CU_GET_PROC_ADDRESS_SUCCESS;
            } else if (entry.name == name && entry.version <= newest && *function == nullptr) {
                found = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
            }
        }
        if (outcome != nullptr) {
            *outcome = found;
        }
        return CUDA_SUCCESS;
    });
}

void fake_cuda_hold(bool held)
{
    const std::lock_guard lock(driver().mutex);
    driver().held = held;
    driver().work_arrived.notify_one();
}

std::uint64_t fake_cuda_calls(const char* name)
{
    const std::lock_guard lock(driver().mutex);
    if (name == nullptr) {
        return call_log().all_calls;
    }
    const auto found = call_log().calls.find(name);
    return found == call_log().calls.end() ? 0 : found->second;
}

std::uint64_t fake_cuda_thread_calls()
{
    return thread_calls;
}

void fake_cuda_fail(const char* name, std::uint64_t nth, CUresult error)
{
    const std::lock_guard lock(driver().mutex);
    call_log().failing_name = name == nullptr ? "" : name;
    call_log().calls_until_failure = nth;
    call_log().failure = error;
}

bool fake_cuda_failure_is_armed()
{
    const std::lock_guard lock(driver().mutex);
    return call_log().calls_until_failure > 0;
}

void fake_cuda_fault(CUresult error)
{
    const std::lock_guard lock(driver().mutex);
    raise_fault(error);
}

std::uint64_t fake_cuda_live_objects()
{
    Driver& state = driver();
    const std::lock_guard lock(state.mutex);
    std::uint64_t total = state.streams.all().size() + state.events.all().size() +
                          state.modules.all().size() + state.reservations.size() +
                          state.pools.all().size() - state.default_pools.size();
    for (const auto& [handle, context] : state.contexts.all()) {
        total += context->retains;
    }
    for (const auto& [handle, allocation] : state.allocations.all()) {
        total += allocation->references;
    }
    for (const auto& [base, region] : state.regions) {
        total += objects_in(region);
    }
    return total;
}

std::uint64_t fake_cuda_live_imports()
{
    const std::lock_guard lock(driver().mutex);
    std::uint64_t total = 0;
    for (const auto& [base, region] : driver().regions) {
        if (region.memory != nullptr && region.memory->imported()) {
            total += objects_in(region);
        }
    }
    return total;
}
