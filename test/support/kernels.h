#pragma once

#include "support/gpu.h"

#include <atomic>

// An application's own work on the GPU. The fake driver knows these kernels by name.

namespace zipc::test {

class OwnStream {
public:
    OwnStream() { must(cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING)); }
    OwnStream(const OwnStream&) = delete;
    OwnStream& operator=(const OwnStream&) = delete;
    ~OwnStream() { cuStreamDestroy(handle); }

    CUstream handle = nullptr;
};

// "await" ends when the 32 bits at its argument are no longer zero; on a GPU it gives up after 10
// s. "fail" traps.
class OwnKernel {
public:
    explicit OwnKernel(const char* name);

    void launch(CUdeviceptr argument) const;
    [[nodiscard]] bool is_running() const;

    const OwnStream stream;

private:
    CUfunction function_ = nullptr;
};

// A kernel that spins from start() until the host releases it, as one that waits for a peer does.
class SpinningKernel {
public:
    SpinningKernel();
    SpinningKernel(const SpinningKernel&) = delete;
    SpinningKernel& operator=(const SpinningKernel&) = delete;
    ~SpinningKernel();

    void start();
    void release();
    [[nodiscard]] bool is_running() const { return kernel_.is_running(); }

private:
    struct alignas(4 * KiB) Page {
        std::atomic<std::uint32_t> is_released{0};
    };

    const OwnKernel kernel_{"await"};
    Page page_;
    CUdeviceptr on_device_ = 0;
};

}  // namespace zipc::test
