#include "support/gpu.h"

#include "support/pattern.h"

#include <dlfcn.h>

#include <stdexcept>

namespace zipc::test {
namespace {

CUmemAllocationHandleType handle_type_of(GpuMemory kind)
{
    if (kind == GpuMemory::virtual_by_file || kind == GpuMemory::pool_by_file ||
        kind == GpuMemory::virtual_on_host) {
        return CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    }
    return kind == GpuMemory::virtual_with_no_handle ? CU_MEM_HANDLE_TYPE_NONE
                                                     : CU_MEM_HANDLE_TYPE_FABRIC;
}

CUmemLocation current_device()
{
    CUmemLocation location{};
    location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    must(cuCtxGetDevice(&location.id));
    return location;
}

}  // namespace

void must(CUresult code, const char* file, int line)
{
    if (code != CUDA_SUCCESS) {
        throw std::runtime_error(std::string(file) + ':' + std::to_string(line) + ": CUDA error " +
                                 std::to_string(code));
    }
}

bool on_fake_driver()
{
    return ::dlsym(RTLD_DEFAULT, "fake_cuda_hold") != nullptr;
}

Gpu::Gpu(CUdevice device) : device(device)
{
    must(cuInit(0));
    must(cuDevicePrimaryCtxRetain(&context, device));
    must(cuCtxSetCurrent(context));
}

Gpu::~Gpu()
{
    cuCtxSetCurrent(nullptr);
    cuDevicePrimaryCtxRelease(device);
}

void Gpu::reset()
{
    must(cuDevicePrimaryCtxReset(device));
    must(cuDevicePrimaryCtxRetain(&context, device));
    must(cuDevicePrimaryCtxRelease(device));
    must(cuCtxSetCurrent(context));
}

GpuBuffer::GpuBuffer(std::size_t size, GpuMemory kind) : kind_(kind), size_(size)
{
    if (is_virtual()) {
        must(cuMemAddressReserve(&base_, round_up(size, piece_size), 0, 0, 0));
        for (std::size_t index = 0; index < divide_up(size, piece_size); ++index) {
            map_new_piece(base_ + index * piece_size, piece_size, kind);
        }
    } else if (kind == GpuMemory::legacy) {
        must(cuMemAlloc(&base_, size));
    } else if (kind == GpuMemory::managed) {
        must(cuMemAllocManaged(&base_, size, CU_MEM_ATTACH_GLOBAL));
    } else if (kind == GpuMemory::default_pool) {
        must(cuMemAllocAsync(&base_, size, nullptr));
    } else {
        CUmemPoolProps properties{};
        properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.handleTypes = handle_type_of(kind);
        properties.location = current_device();
        must(cuMemPoolCreate(&pool_, &properties));
        must(cuMemAllocFromPoolAsync(&base_, size, pool_, nullptr));
    }
    must(cuStreamSynchronize(nullptr));
}

GpuBuffer::~GpuBuffer()
{
    if (base_ != 0 && is_virtual()) {
        for (std::size_t offset = 0; offset < size_; offset += piece_size) {
            cuMemUnmap(base_ + offset, piece_size);
        }
        cuMemAddressFree(base_, round_up(size_, piece_size));
    } else if (base_ != 0) {
        cuMemFree(base_);
    }
    if (pool_ != nullptr) {
        cuMemPoolDestroy(pool_);
    }
}

bool GpuBuffer::is_virtual() const
{
    return kind_ == GpuMemory::virtual_by_file || kind_ == GpuMemory::virtual_by_fabric ||
           kind_ == GpuMemory::virtual_with_no_handle || kind_ == GpuMemory::virtual_on_host;
}

void GpuBuffer::unmap_piece(std::size_t index) const
{
    must(cuMemUnmap(base_ + index * piece_size, piece_size));
}

void GpuBuffer::replace_piece(std::size_t index) const
{
    unmap_piece(index);
    map_new_piece(base_ + index * piece_size, piece_size, kind_);
}

std::string name_of(GpuMemory kind)
{
    constexpr std::array names{"legacy",       "virtual_by_file",        "virtual_by_fabric",
                               "pool_by_file", "pool_by_fabric",         "managed",
                               "default_pool", "virtual_with_no_handle", "virtual_on_host"};
    return names.at(raw(kind));
}

void map_new_piece(CUdeviceptr address, std::size_t size, GpuMemory kind)
{
    const CUmemAccessDesc access{current_device(), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = handle_type_of(kind);
    properties.location = kind == GpuMemory::virtual_on_host
                              ? CUmemLocation{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}
                              : access.location;
    CUmemGenericAllocationHandle handle{};
    must(cuMemCreate(&handle, size, &properties, 0));
    must(cuMemMap(address, size, 0, handle, 0));
    must(cuMemRelease(handle));
    must(cuMemSetAccess(address, size, &access, 1));
}

std::size_t free_gpu_memory()
{
    std::size_t available = 0;
    std::size_t total = 0;
    must(cuMemGetInfo(&available, &total));
    return available;
}

CUcontext create_context(CUdevice device)
{
    CUcontext context = nullptr;
#if CUDA_VERSION >= 13000
    must(cuCtxCreate(&context, nullptr, 0, device));
#else
    must(cuCtxCreate(&context, 0, device));
#endif
    return context;
}

CUipcMemHandle ipc_handle_of(CUdeviceptr address)
{
    CUipcMemHandle handle{};
    must(cuIpcGetMemHandle(&handle, address));
    return handle;
}

CUresult open_ipc_handle(const CUipcMemHandle& handle, CUdeviceptr* address)
{
    return cuIpcOpenMemHandle(address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

CUdeviceptr open_ipc_handle(const CUipcMemHandle& handle)
{
    CUdeviceptr address = 0;
    must(open_ipc_handle(handle, &address));
    return address;
}

CUdeviceptr on_device(Bytes bytes)
{
    return raw(address_of(bytes.data));
}

// A copy from pageable memory may return before its bytes have landed.
void upload(Bytes to, const Blob& from)
{
    must(cuMemcpyHtoD(on_device(to), from.data(), from.size()));
    must(cuStreamSynchronize(nullptr));
}

Blob download(Bytes from)
{
    Blob copy(from.size);
    must(cuMemcpyDtoH(copy.data(), on_device(from), from.size));
    return copy;
}

void gpu_fill(Bytes bytes, std::uint64_t seed)
{
    upload(bytes, pattern(bytes.size, seed));
}

bool gpu_holds(Bytes bytes, std::uint64_t seed)
{
    Blob copy = download(bytes);
    return holds(all_of(copy), seed);
}

}  // namespace zipc::test
