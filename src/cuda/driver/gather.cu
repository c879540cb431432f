#include "cuda/driver/gather.h"

// CUDA 12 also compiles for GPUs that cannot read a parameter in place.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define ZIPC_IN_PLACE
#else
#define ZIPC_IN_PLACE __grid_constant__
#endif

extern "C" __global__ void zipc_gather(const ZIPC_IN_PLACE zipc::cuda::GatherList list)
{
    zipc::cuda::copy_share(list.pieces[blockIdx.x], threadIdx.x, blockDim.x);
}
