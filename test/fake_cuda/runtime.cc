// The part of libcudart that UCX imports. The real one needs the driver's private tables. Its error
// codes are the driver's, for all that these calls can give.

#include <cuda.h>

#include <vector>

namespace {

// Makes the device's primary context current, and keeps it retained for good.
CUresult use_device(CUdevice device)
{
    if (const CUresult bad = cuInit(0)) {
        return bad;
    }
    CUcontext context = nullptr;
    const CUresult result = cuDevicePrimaryCtxRetain(&context, device);
    return result != CUDA_SUCCESS ? result : cuCtxSetCurrent(context);
}

template <typename Body>
CUresult in_context(Body body)
{
    CUcontext context = nullptr;
    if (cuCtxGetCurrent(&context) != CUDA_SUCCESS || context == nullptr) {
        if (const CUresult bad = use_device(0)) {
            return bad;
        }
    }
    return body();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

CUresult cudaGetDeviceCount(int* count)
{
    const CUresult result = cuInit(0);
    return result != CUDA_SUCCESS ? result : cuDeviceGetCount(count);
}

CUresult cudaSetDevice(int device)
{
    return use_device(device);
}

CUresult cudaDeviceSynchronize()
{
    return in_context(cuCtxSynchronize);
}

CUresult cudaMalloc(CUdeviceptr* address, std::size_t size)
{
    return in_context([&] { return cuMemAlloc(address, size); });
}

CUresult cudaMallocManaged(CUdeviceptr* address, std::size_t size, unsigned flags)
{
    return in_context([&] { return cuMemAllocManaged(address, size, flags); });
}

CUresult cudaFree(CUdeviceptr address)
{
    return in_context([&] { return cuMemFree(address); });
}

CUresult cudaMemcpy(CUdeviceptr to, CUdeviceptr from, std::size_t size, int /*direction*/)
{
    return in_context([&] {
        const CUresult result = cuMemcpyAsync(to, from, size, nullptr);
        return result != CUDA_SUCCESS ? result : cuStreamSynchronize(nullptr);
    });
}

// It waits, because older perftests never do, and a late one would wipe out what a peer has put.
CUresult cudaMemset(CUdeviceptr to, int value, std::size_t size)
{
    const std::vector<unsigned char> bytes(size, value);
    return in_context([&] {
        const CUresult result = cuMemcpyHtoD(to, bytes.data(), size);
        return result != CUDA_SUCCESS ? result : cuStreamSynchronize(nullptr);
    });
}

// Before 1.17, UCX's cuda_copy calls these rather than the driver.
#define FORWARDED(name, parameters, call)        \
    CUresult name parameters                     \
    {                                            \
        return in_context([&] { return call; }); \
    }
FORWARDED(cudaEventCreateWithFlags, (CUevent * event, unsigned flags), cuEventCreate(event, flags))
FORWARDED(cudaEventDestroy, (CUevent event), cuEventDestroy(event))
FORWARDED(cudaEventQuery, (CUevent event), cuEventQuery(event))
FORWARDED(cudaEventRecord, (CUevent event, CUstream stream), cuEventRecord(event, stream))
FORWARDED(cudaHostRegister, (void* start, std::size_t size, unsigned flags),
          cuMemHostRegister(start, size, flags))
FORWARDED(cudaHostUnregister, (void* start), cuMemHostUnregister(start))
FORWARDED(cudaMemcpyAsync,
          (CUdeviceptr to, CUdeviceptr from, std::size_t size, int, CUstream stream),
          cuMemcpyAsync(to, from, size, stream))
FORWARDED(cudaStreamCreateWithFlags, (CUstream * stream, unsigned flags),
          cuStreamCreate(stream, flags))
FORWARDED(cudaStreamDestroy, (CUstream stream), cuStreamDestroy(stream))
FORWARDED(cudaStreamSynchronize, (CUstream stream), cuStreamSynchronize(stream))

const char* cudaGetErrorString(CUresult error)
{
    const char* text = nullptr;
    return cuGetErrorString(error, &text) == CUDA_SUCCESS ? text : "unknown error";
}

// Perftest registers its kernels when it loads. They cannot run here, so what serves them refuses.
#define REFUSED(name)                    \
    CUresult name()                      \
    {                                    \
        return CUDA_ERROR_NOT_SUPPORTED; \
    }
REFUSED(cudaFreeHost)
REFUSED(cudaGetLastError)
REFUSED(cudaGetSymbolSize)
REFUSED(cudaHostAlloc)
REFUSED(cudaHostGetDevicePointer)
REFUSED(__cudaGetKernel)
REFUSED(__cudaLaunchKernel)
REFUSED(__cudaPopCallConfiguration)
REFUSED(__cudaPushCallConfiguration)

void** __cudaRegisterFatBinary()
{
    static void* binary = nullptr;
    return &binary;
}

void __cudaRegisterFatBinaryEnd() {}
void __cudaRegisterFunction() {}
void __cudaUnregisterFatBinary() {}
}
#pragma GCC visibility pop
