// Shows that the fake driver catches the main breaches of the contract. A GPU leaves these
// undefined.

#include "cuda/driver/gather.h"
#include "cuda/driver_calls.h"
#include "cuda/gpu_test.h"
#include "support/kernels.h"

#include <array>
#include <future>

namespace zipc::test {
namespace {

using namespace bare;

CUresult gather(CUstream stream, cuda::GatherList::Piece piece)
{
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    must(cuModuleLoadData(&module, ""));
    must(cuModuleGetFunction(&function, module, cuda::gather_kernel_name));
    cuda::GatherList list{{piece}};
    void* parameter = &list;
    must(cuLaunchKernel(function, 1, 1, 1, cuda::GatherList::threads_per_block, 1, 1, 0, stream,
                        &parameter, nullptr));
    return cuStreamSynchronize(stream);
}

void unmap_under_a_copy()
{
    CUstream stream = start();
    const CUdeviceptr mapped = map_pieces(1, [] { return create_piece(by_fabric); });
    FAKE(hold)(true);
    must(cuMemcpyDtoDAsync(mapped, allocate(64), 64, stream));
    cuMemUnmap(mapped, granule);
}

void submit_overlapping_batch()
{
    CUstream stream = start();
    const CUdeviceptr base = allocate(KiB);
    std::array<CUdeviceptr, 2> to{base, base + 63};
    std::array<CUdeviceptr, 2> from{base + 512, base + 512};
    std::array<std::size_t, 2> sizes{64, 64};
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    std::size_t first = 0;
    void* copy_batch = nullptr;
    must(cuGetProcAddress("cuMemcpyBatchAsync", &copy_batch, 13000, 0, nullptr));
    must(reinterpret_cast<PFN_cuMemcpyBatchAsync_v13000>(copy_batch)(
        to.data(), from.data(), sizes.data(), 2, &attributes, &first, 1, stream));
    cuStreamSynchronize(stream);
}

void use_stream_after_reset()
{
    CUstream stream = start();
    must(cuDevicePrimaryCtxReset(0));
    cuStreamQuery(stream);
}

void call_from_a_callback()
{
    CUstream stream = start();
    must(cuStreamAddCallback(
        stream, [](CUstream own, CUresult, void*) { cuStreamQuery(own); }, nullptr, 0));
    cuStreamSynchronize(stream);
}

void touch_device_memory()
{
    start();
    *reinterpret_cast<volatile char*>(allocate(1)) = 1;
}

using FakeCuda = FakeGpuTest;

TEST_F(FakeCuda, TheCpuCannotTouchDeviceMemory)
{
    EXPECT_DEATH(touch_device_memory(), "");
}

TEST_F(FakeCuda, BreachesAbortAndAreNamed)
{
    EXPECT_DEATH(unmap_under_a_copy(), "unmapped under queued work");
    EXPECT_DEATH(submit_overlapping_batch(), "overlap");
    EXPECT_DEATH(use_stream_after_reset(), "dead stream");
    EXPECT_DEATH(call_from_a_callback(), "cuStreamQuery was called from a stream callback");
}

TEST_F(FakeCuda, ClosingAHandleUnderACopyAborts)
{
    run_pair(
        [](const Wire& wire) {
            start();
            wire.send_value(ipc_handle_of(allocate(64)));
            wire.wait_for_exit();
        },
        [](const Wire& wire) {
            const auto close_early = [handle = wire.receive_value<CUipcMemHandle>()] {
                CUstream stream = start();
                const CUdeviceptr opened = open_ipc_handle(handle);
                FAKE(hold)(true);
                must(cuMemcpyDtoDAsync(opened, allocate(64), 64, stream));
                cuIpcCloseMemHandle(opened);
            };
            EXPECT_DEATH(close_early(), "closed under queued work");
        });
}

TEST_F(FakeCuda, HeldWorkRunsOnlyWhenAwaited)
{
    run_alone([] {
        CUstream stream = start();
        const CUdeviceptr from = allocate(KiB);
        const CUdeviceptr to = allocate(KiB);
        FAKE(hold)(true);
        must(cuMemcpyDtoDAsync(to, from, KiB, stream));
        put_pattern(from, KiB, 1);
        EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
        EXPECT_FALSE(has_pattern(to, KiB, 1));
        must(cuStreamSynchronize(stream));
        EXPECT_TRUE(has_pattern(to, KiB, 1));
    });
}

TEST_F(FakeCuda, AKernelFaultsOnAnotherContextsMemoryAndTheFaultSticks)
{
    run_alone([] {
        CUstream stream = start();
        const CUdeviceptr own = allocate(4 * KiB);
        create_context();
        const CUdeviceptr foreign = allocate(KiB);
        must(cuCtxPopCurrent(nullptr));
        put_pattern(own, KiB, 1);
        must(gather(stream, {own + 2 * KiB + 3, own, KiB}));
        EXPECT_TRUE(has_pattern(own + 2 * KiB + 3, KiB, 1));
        EXPECT_EQ(gather(stream, {foreign, own, KiB}), CUDA_ERROR_ILLEGAL_ADDRESS);
        EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

TEST_F(FakeCuda, CallsThatMaySynchroniseWaitForASpinningKernel)
{
    const auto owner = [](const Wire& wire) {
        start();
        wire.send_value(ipc_handle_of(allocate(granule)));
        wire.wait_for_exit();
    };
    run_pair(owner, [](const Wire& wire) {
        const Gpu gpu;
        const CUdeviceptr opened = open_ipc_handle(wire.receive_value<CUipcMemHandle>());
        const CUdeviceptr mapped = map_pieces(1, [] { return create_piece(by_descriptor); });
        const CUdeviceptr plain = allocate(1);
        SpinningKernel kernel;
        for (const auto& call : std::vector<std::function<CUresult()>>{
                 [&] { return cuIpcCloseMemHandle(opened); },
                 [&] { return cuMemUnmap(mapped, granule); }, [&] { return cuMemFree(plain); }}) {
            kernel.start();
            auto result = std::async(std::launch::async, [&] {
                must(cuCtxSetCurrent(gpu.context));
                return call();
            });
            EXPECT_EQ(result.wait_for(std::chrono::milliseconds(30)), std::future_status::timeout);
            kernel.release();
            EXPECT_EQ(result.get(), CUDA_SUCCESS);
        }
    });
}

TEST_F(FakeCuda, AnInjectedFailureStopsACallUnlessItGivesBack)
{
    run_alone([] {
        start();
        const std::uint64_t before = FAKE(live_objects)();
        FAKE(fail)("cuMemAlloc", 2, CUDA_ERROR_UNKNOWN);
        CUdeviceptr address = allocate(1);
        EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_UNKNOWN);
        FAKE(fail)(nullptr, 1, CUDA_ERROR_UNKNOWN);
        EXPECT_EQ(cuMemFree(address), CUDA_ERROR_UNKNOWN);
        EXPECT_EQ(FAKE(live_objects)(), before);
        EXPECT_EQ(FAKE(calls)("cuMemAlloc"), 2U);
    });
}

}  // namespace
}  // namespace zipc::test
