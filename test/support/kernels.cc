#include "support/kernels.h"

namespace zipc::test {
namespace {

constexpr const char* application_kernels = R"ptx(
.version 7.0
.target sm_75
.address_size 64
.visible .entry await(.param .u64 word)
{
    .reg .u64 address, deadline, now;
    .reg .u32 value;
    .reg .pred waits;
    ld.param.u64 address, [word];
    mov.u64 deadline, %globaltimer;
    add.u64 deadline, deadline, 10000000000;
again:
    ld.volatile.u32 value, [address];
    mov.u64 now, %globaltimer;
    setp.eq.u32 waits, value, 0;
    setp.lt.and.u64 waits, now, deadline, waits;
    @waits bra again;
    ret;
}
.visible .entry fail(.param .u64 unused)
{
    trap;
}
)ptx";

}  // namespace

OwnKernel::OwnKernel(const char* name)
{
    CUmodule module = nullptr;
    must(cuModuleLoadData(&module, application_kernels));
    must(cuModuleGetFunction(&function_, module, name));
}

void OwnKernel::launch(CUdeviceptr argument) const
{
    void* parameter = &argument;
    must(cuLaunchKernel(function_, 1, 1, 1, 1, 1, 1, 0, stream.handle, &parameter, nullptr));
}

bool OwnKernel::is_running() const
{
    return cuStreamQuery(stream.handle) == CUDA_ERROR_NOT_READY;
}

SpinningKernel::SpinningKernel()
{
    must(cuMemHostRegister(&page_, sizeof(page_), CU_MEMHOSTREGISTER_DEVICEMAP));
    must(cuMemHostGetDevicePointer(&on_device_, &page_, 0));
}

SpinningKernel::~SpinningKernel()
{
    release();
    cuMemHostUnregister(&page_);
}

void SpinningKernel::start()
{
    page_.is_released = 0;
    kernel_.launch(on_device_);
}

void SpinningKernel::release()
{
    page_.is_released = 1;
    cuStreamSynchronize(kernel_.stream.handle);
}

}  // namespace zipc::test
