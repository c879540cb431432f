#pragma once

#include "support/gpu.h"

// Short forms of the driver's calls, for the tests of the driver itself.

namespace zipc::test::bare {

inline constexpr std::size_t granule = 2 * MiB;
inline constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
inline constexpr auto by_fabric = CU_MEM_HANDLE_TYPE_FABRIC;
inline constexpr CUmemLocation first_gpu{CU_MEM_LOCATION_TYPE_DEVICE, 0};
inline constexpr CUmemAccessDesc full_access{first_gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

// Gives this process a context, for good, and a stream.
inline CUstream start()
{
    CUcontext context = nullptr;
    CUstream stream = nullptr;
    must(cuInit(0));
    must(cuDevicePrimaryCtxRetain(&context, 0));
    must(cuCtxSetCurrent(context));
    must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

inline CUdeviceptr allocate(std::size_t size)
{
    CUdeviceptr address = 0;
    must(cuMemAlloc(&address, size));
    return address;
}

inline void put_pattern(CUdeviceptr address, std::size_t size, std::uint64_t seed)
{
    gpu_fill({reinterpret_cast<std::byte*>(address), size}, seed);
}

inline bool has_pattern(CUdeviceptr address, std::size_t size, std::uint64_t seed)
{
    return gpu_holds({reinterpret_cast<std::byte*>(address), size}, seed);
}

inline CUmemGenericAllocationHandle create_piece(CUmemAllocationHandleType type)
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = type;
    properties.location = first_gpu;
    CUmemGenericAllocationHandle handle = 0;
    must(cuMemCreate(&handle, granule, &properties, 0));
    return handle;
}

// Maps the pieces side by side, and releases their handles.
inline CUdeviceptr map_pieces(std::size_t count,
                              const std::function<CUmemGenericAllocationHandle()>& next)
{
    CUdeviceptr base = 0;
    must(cuMemAddressReserve(&base, count * granule, 0, 0, 0));
    for (std::size_t index = 0; index < count; ++index) {
        const auto handle = next();
        must(cuMemMap(base + index * granule, granule, 0, handle, 0));
        must(cuMemRelease(handle));
    }
    must(cuMemSetAccess(base, count * granule, &full_access, 1));
    return base;
}

}  // namespace zipc::test::bare
