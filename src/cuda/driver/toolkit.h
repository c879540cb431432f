#pragma once

// The CUDA Toolkit's driver API, and what zipc uses of it that the older toolkits of CUDA 12 do not
// declare. The driver is asked at run time for what it has, so any toolkit gives the same module.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <array>
#include <cstddef>

#if CUDA_VERSION < 12020
inline constexpr auto CU_MEM_LOCATION_TYPE_HOST_NUMA = static_cast<CUmemLocationType>(3);
#endif

#if CUDA_VERSION < 12030
inline constexpr auto CU_MEM_HANDLE_TYPE_FABRIC = static_cast<CUmemAllocationHandleType>(8);
struct CUmemFabricHandle {
    std::array<unsigned char, 64> data;
};
#endif

#if CUDA_VERSION < 12080
enum CUmemcpySrcAccessOrder {
    CU_MEMCPY_SRC_ACCESS_ORDER_STREAM = 1,
    CU_MEMCPY_SRC_ACCESS_ORDER_ANY = 3
};

struct CUmemcpyAttributes {
    CUmemcpySrcAccessOrder srcAccessOrder;
    CUmemLocation srcLocHint;
    CUmemLocation dstLocHint;
    unsigned flags;
};

using PFN_cuMemcpyBatchAsync_v12080 = CUresult (*)(CUdeviceptr*, CUdeviceptr*, std::size_t*,
                                                   std::size_t, CUmemcpyAttributes*, std::size_t*,
                                                   std::size_t, std::size_t*, CUstream);
#endif

#if CUDA_VERSION < 13000
using PFN_cuMemcpyBatchAsync_v13000 = CUresult (*)(CUdeviceptr*, CUdeviceptr*, std::size_t*,
                                                   std::size_t, CUmemcpyAttributes*, std::size_t*,
                                                   std::size_t, CUstream);
#endif

static_assert(sizeof(CUmemcpyAttributes) == 24);
