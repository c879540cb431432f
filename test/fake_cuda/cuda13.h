#pragma once

// The fake is a driver of CUDA 13, whichever toolkit builds it. This gives older toolkits' headers
// the names of that release.

#include "cuda/driver/toolkit.h"

#include <type_traits>

#if CUDA_VERSION < 12010
inline constexpr unsigned CU_CTX_SYNC_MEMOPS = 0x80;
extern "C" CUresult cuCtxSetFlags(unsigned flags);
using PFN_cuCtxSetFlags_v12010 = decltype(&cuCtxSetFlags);
#endif

#if CUDA_VERSION < 12030
inline constexpr int CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED = 128;
#endif

#if CUDA_VERSION < 12050
struct CUctxCreateParams;
extern "C" CUresult cuCtxCreate_v4(CUcontext*, CUctxCreateParams*, unsigned flags, CUdevice);
using PFN_cuCtxCreate_v12050 = decltype(&cuCtxCreate_v4);
#endif

#if CUDA_VERSION < 13000
#undef cuCtxCreate
#undef cuMemcpyBatchAsync
#define cuCtxCreate cuCtxCreate_v4
#define cuDeviceGetUuid cuDeviceGetUuid_v2
#define cuMemcpyBatchAsync cuMemcpyBatchAsync_v2
extern "C" {
CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext handle);
CUresult cuCtxSynchronize_v2(CUcontext handle);
std::remove_pointer_t<PFN_cuMemcpyBatchAsync_v13000> cuMemcpyBatchAsync_v2;
}
using PFN_cuCtxGetDevice_v13000 = decltype(&cuCtxGetDevice_v2);
using PFN_cuCtxSynchronize_v13000 = decltype(&cuCtxSynchronize_v2);
#endif
