#include "support/gpu.h"

#include "uct/abi.h"

#include "support/observe.h"
#include "support/pattern.h"

#include <dlfcn.h>

#include <utility>

namespace zipc::test {
namespace {

CUmemAllocationHandleType handle_type_of(GpuMemory kind)
{
    if (kind == GpuMemory::virtual_by_file || kind == GpuMemory::pool_by_file) {
        return CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    }
    return kind == GpuMemory::virtual_with_no_handle ? CU_MEM_HANDLE_TYPE_NONE
                                                     : CU_MEM_HANDLE_TYPE_FABRIC;
}

CUmemLocation location_of(CUdevice device)
{
    CUmemLocation location{};
    location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    location.id = device;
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
    must(cuCtxGetDevice(&device_));
    if (is_virtual()) {
        must(cuMemAddressReserve(&base_, round_up(size, piece_size), 0, 0, 0));
        for (std::size_t index = 0; index < divide_up(size, piece_size); ++index) {
            map_piece(index);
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
        properties.location = location_of(device_);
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
           kind_ == GpuMemory::virtual_with_no_handle;
}

void GpuBuffer::map_piece(std::size_t index) const
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = handle_type_of(kind_);
    properties.location = location_of(device_);
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle{};
    must(cuMemCreate(&handle, piece_size, &properties, 0));
    must(cuMemMap(base_ + index * piece_size, piece_size, 0, handle, 0));
    must(cuMemRelease(handle));
    must(cuMemSetAccess(base_ + index * piece_size, piece_size, &access, 1));
}

void GpuBuffer::replace_piece(std::size_t index) const
{
    must(cuMemUnmap(base_ + index * piece_size, piece_size));
    map_piece(index);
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

// The count starts at one, so the callback would run only if something completed twice.
Completions::Completions() : uct_completion_t{[](uct_completion_t*) { std::abort(); }, 1, UCS_OK} {}

ucs_status_t Completions::track(ucs_status_t posted)
{
    count += posted == UCS_INPROGRESS ? 1 : 0;
    return posted;
}

ucs_status_t GpuTransfers::put(const UctRemote& remote, Bytes local, std::size_t offset)
{
    return post(remote.ep->iface->ops.ep_put_zcopy, remote, local, offset);
}

ucs_status_t GpuTransfers::get(const UctRemote& remote, Bytes local, std::size_t offset)
{
    const bool was_well = completions.status == UCS_OK;
    const ucs_status_t status = post(remote.ep->iface->ops.ep_get_zcopy, remote, local, offset);
    // There, a refusal comes by way of the completion.
    return abi::ucp_cannot_fail_gets && was_well && completions.status != UCS_OK ? finish()
                                                                                 : status;
}

ucs_status_t GpuTransfers::post(uct_ep_put_zcopy_func_t operation, const UctRemote& remote,
                                Bytes local, std::size_t offset)
{
    const uct_iov_t iov{local.data, local.size, handle(), 0, 1};
    const auto attempt = [&] {
        return operation(remote.ep, &iov, 1, remote.address + offset, remote.key.rkey,
                         &completions);
    };
    ucs_status_t status = attempt();
    if (status == UCS_ERR_NO_RESOURCE) {
        session_.progress_until([&] { return (status = attempt()) != UCS_ERR_NO_RESOURCE; });
    }
    return completions.track(status);
}

ucs_status_t GpuTransfers::finish()
{
    session_.progress_until([this] { return completions.are_all_in(); });
    return std::exchange(completions.status, UCS_OK);
}

}  // namespace zipc::test
