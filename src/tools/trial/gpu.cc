#include "tools/trial/gpu.h"

#include "base/ids.h"

#include <array>

#if ZIPC_HAVE_CUDA

#include "cuda/driver/toolkit.h"

#define CUDA(function) ZIPC_FIND(driver_, function)

namespace zipc::tool {
namespace {

void must(const Library& driver, CUresult code, const char* action)
{
    if (code != CUDA_SUCCESS) {
        const char* name = nullptr;
        ZIPC_FIND(driver, cuGetErrorName)(code, &name);
        throw std::runtime_error(std::string("the CUDA driver could not ") + action + ": " +
                                 (name != nullptr ? name : std::to_string(code)));
    }
}

}  // namespace

int Gpu::count()
{
    const Library driver(cuda_driver);
    const CUresult started = ZIPC_FIND(driver, cuInit)(0);
    if (started == CUDA_ERROR_NO_DEVICE || started == CUDA_ERROR_STUB_LIBRARY) {
        return 0;
    }
    must(driver, started, "start");
    int version = 0;
    int devices = 0;
    must(driver, ZIPC_FIND(driver, cuDriverGetVersion)(&version), "give its version");
    must(driver, ZIPC_FIND(driver, cuDeviceGetCount)(&devices), "count the devices");
    if (version < 12000) {
        throw std::runtime_error("the driver is for a CUDA before 12.0; upgrade it");
    }
    return devices;
}

Gpu::Gpu(int device) : device_(device)
{
    CUcontext context = nullptr;
    must(driver_, CUDA(cuInit)(0), "start");
    must(driver_, CUDA(cuDevicePrimaryCtxRetain)(&context, device), "open the device");
    must(driver_, CUDA(cuCtxSetCurrent)(context), "select the device");
}

std::string Gpu::name() const
{
    std::array<char, 256> text{};
    must(driver_, CUDA(cuDeviceGetName)(text.data(), text.size() - 1, device_), "name the device");
    return text.data();
}

// What is made here goes with the process.
std::vector<Gpu::HandleKind> Gpu::handle_kinds() const
{
    CUmemLocation here{};
    here.type = CU_MEM_LOCATION_TYPE_DEVICE;
    here.id = device_;
    CUmemFabricHandle exported{};  // Room for a descriptor too.

    const auto exports_virtual = [&](CUmemAllocationHandleType type) {
        CUmemAllocationProp wanted{};
        wanted.type = CU_MEM_ALLOCATION_TYPE_PINNED;
        wanted.requestedHandleTypes = type;
        wanted.location = here;
        std::size_t size = 0;
        CUmemGenericAllocationHandle memory{};
        return CUDA(cuMemGetAllocationGranularity)(
                   &size, &wanted, CU_MEM_ALLOC_GRANULARITY_MINIMUM) == CUDA_SUCCESS &&
               CUDA(cuMemCreate)(&memory, size, &wanted, 0) == CUDA_SUCCESS &&
               CUDA(cuMemExportToShareableHandle)(&exported, memory, type, 0) == CUDA_SUCCESS;
    };
    const auto exports_pool = [&](CUmemAllocationHandleType type) {
        CUmemPoolProps wanted{};
        wanted.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        wanted.handleTypes = type;
        wanted.location = here;
        CUmemoryPool pool = nullptr;
        return CUDA(cuMemPoolCreate)(&pool, &wanted) == CUDA_SUCCESS &&
               CUDA(cuMemPoolExportToShareableHandle)(&exported, pool, type, 0) == CUDA_SUCCESS;
    };
    CUipcMemHandle legacy{};
    return {
        {"cudaMalloc",
         CUDA(cuIpcGetMemHandle)(&legacy, raw(address_of(allocate(MiB).data))) == CUDA_SUCCESS},
        {"virtual memory by descriptor", exports_virtual(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)},
        {"virtual memory by fabric handle", exports_virtual(CU_MEM_HANDLE_TYPE_FABRIC)},
        {"pools by descriptor", exports_pool(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)},
        {"pools by fabric handle", exports_pool(CU_MEM_HANDLE_TYPE_FABRIC)}};
}

Bytes Gpu::allocate(std::size_t size) const
{
    CUdeviceptr start = 0;
    must(driver_, CUDA(cuMemAlloc)(&start, size), "allocate memory");
    return {reinterpret_cast<std::byte*>(start), size};
}

void Gpu::copy(std::byte* to, ConstBytes from) const
{
    must(driver_,
         CUDA(cuMemcpyAsync)(raw(address_of(to)), raw(address_of(from.data)), from.size, nullptr),
         "copy");
    must(driver_, CUDA(cuStreamSynchronize)(nullptr), "finish a copy");
}

}  // namespace zipc::tool

#else

namespace zipc::tool {
namespace {

[[noreturn]] void lack_cuda()
{
    throw std::runtime_error(
        "this zipc was built without the CUDA Toolkit; for GPU memory, build it with --with-cuda");
}

}  // namespace

int Gpu::count()
{
    lack_cuda();
}

Gpu::Gpu(int device) : device_(device)
{
    lack_cuda();
}

std::string Gpu::name() const
{
    lack_cuda();
}

std::vector<Gpu::HandleKind> Gpu::handle_kinds() const
{
    lack_cuda();
}

Bytes Gpu::allocate(std::size_t /*size*/) const
{
    lack_cuda();
}

void Gpu::copy(std::byte* /*to*/, ConstBytes /*from*/) const
{
    lack_cuda();
}

}  // namespace zipc::tool

#endif
