#include "cuda/gather.h"

extern "C" __global__ void zipc_gather(const __grid_constant__ zipc::cuda::GatherList list)
{
    zipc::cuda::copy_share(list.pieces[blockIdx.x], threadIdx.x, blockDim.x);
}
