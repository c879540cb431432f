// UCX's device code needs Volta or later, and CUDA 12 also compiles for earlier GPUs.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700

#include <ucp/api/device/ucp_device_impl.h>

// Puts the start of the first local element into the first remote one at `offset`, and then counts
// that in the remote element's first 8 bytes, as NIXL's expert-parallel kernels do.
extern "C" __global__ void put_and_count(ucp_device_local_mem_list_h local,
                                         ucp_device_remote_mem_list_h remote, size_t offset,
                                         size_t length, int* status)
{
    *status = ucp_device_put<UCS_DEVICE_LEVEL_THREAD>(local, 0, 0, remote, 0, offset, length, 0,
                                                      UCP_DEVICE_FLAG_NODELAY, nullptr);
    if (*status >= 0) {
        *status = ucp_device_counter_inc<UCS_DEVICE_LEVEL_THREAD>(1, remote, 0, 0, 0,
                                                                  UCP_DEVICE_FLAG_NODELAY, nullptr);
    }
}

#endif
