// What programs built for older toolkits import, and CUDA 13's header has renamed or dropped.

#include "fake_cuda/cuda13.h"

#undef cuDeviceGetUuid
#undef cuGetProcAddress

#pragma GCC visibility push(default)
extern "C" {

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device)
{
    return cuDeviceGetUuid_v2(uuid, device);
}

CUresult cuCtxCreate_v2(CUcontext* handle, unsigned flags, CUdevice device)
{
    return cuCtxCreate(handle, nullptr, flags, device);
}

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags)
{
    const CUresult result = cuGetProcAddress_v2(name, function, version, flags, nullptr);
    return result == CUDA_SUCCESS && *function == nullptr ? CUDA_ERROR_NOT_FOUND : result;
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned* version)
{
    *version = 3020;
    unsigned long long id = 0;
    return cuCtxGetId(context, &id);
}
}
#pragma GCC visibility pop
