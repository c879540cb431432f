// Transfers beside the application's own work on the GPU: its graph captures and its kernels.

#include "cuda/gpu_test.h"

#include <thread>

namespace zipc::test {
namespace {

class OwnStream {
public:
    OwnStream() { must(cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING)); }
    OwnStream(const OwnStream&) = delete;
    OwnStream& operator=(const OwnStream&) = delete;
    ~OwnStream() { cuStreamDestroy(handle); }

    CUstream handle = nullptr;
};

// `await` ends when its word is no longer zero, or gives up after 10 s. `fail` traps.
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

class OwnKernel {
public:
    explicit OwnKernel(const char* name)
    {
        CUmodule module = nullptr;
        must(cuModuleLoadData(&module, application_kernels));
        must(cuModuleGetFunction(&function_, module, name));
    }

    void launch(CUdeviceptr argument) const
    {
        void* parameter = &argument;
        must(cuLaunchKernel(function_, 1, 1, 1, 1, 1, 1, 0, stream.handle, &parameter, nullptr));
    }

    const OwnStream stream;

private:
    CUfunction function_ = nullptr;
};

using GraphCapture = GpuTest;

TEST_F(GraphCapture, SurvivesAWholeSessionOnAnotherThread)
{
    const auto while_capturing = [](const std::function<void()>& body) {
        const OwnStream stream;
        must(cuStreamBeginCapture(stream.handle, CU_STREAM_CAPTURE_MODE_GLOBAL));
        std::thread([&] { EXPECT_NO_THROW(body()); }).join();
        CUgraph graph = nullptr;
        EXPECT_EQ(cuStreamEndCapture(stream.handle, &graph), CUDA_SUCCESS);
    };
    for (const GpuMemory kind :
         {GpuMemory::legacy, GpuMemory::virtual_by_file, GpuMemory::pool_by_file}) {
        SCOPED_TRACE(raw(kind));
        const auto owner = [&](const Wire& wire) {
            const Gpu gpu;
            const GpuBuffer buffer(MiB, kind);
            gpu_fill(buffer.bytes(), 1);
            while_capturing([&] {
                const GpuPeer peer(wire);
                const UctWindow window(peer.session, buffer.bytes());
                window.offer().send(wire);
                wire.wait();
            });
        };
        run_pair(owner, [&](const Wire& wire) {
            set_variable("UCX_ZIPC_CUDA_BATCH", "y");
            set_variable("UCX_ZIPC_CUDA_KERNEL", "y");
            const Gpu gpu;
            const GpuBuffer local(MiB);
            while_capturing([&] {
                const GpuPeer peer(wire);
                const UctRemote remote = peer.receive_window(wire);
                GpuTransfers transfers(peer.session, local.bytes());
                // Backwards, so that none merge; half suit the kernel, and half the batch call.
                for (std::size_t end = MiB; end > 0;) {
                    const std::size_t length = end > MiB / 2 ? 128 * KiB : 4 * KiB;
                    end -= length;
                    transfers.get(remote, local.slice(end, length), end);
                }
                peer.session.sleep_until([&] { return transfers.completions.are_all_in(); });
            });
            EXPECT_TRUE(gpu_holds(local.bytes(), 1));
            wire.signal();
        });
    }
}

class RealKernels : public GpuTest {
    void SetUp() override
    {
        if (on_fake_driver()) {
            GTEST_SKIP() << "the fake driver runs no kernel but zipc's";
        }
    }
};

// Everything that a first transfer sets up happens while the kernel runs.
TEST_F(RealKernels, FirstTransferReachesAKernelThatWaitsForIt)
{
    for (const GpuMemory kind :
         {GpuMemory::legacy, GpuMemory::virtual_by_file, GpuMemory::pool_by_file}) {
        SCOPED_TRACE(raw(kind));
        run_pair(exposing(MiB, 1, kind), [](const Wire& wire) {
            const GpuPeer peer(wire);
            const GpuBuffer local(MiB);
            upload(local.bytes(), Blob(MiB));
            const Offer offer = Offer::receive(wire);
            const OwnKernel waiter("await");
            waiter.launch(on_device(local.bytes()));
            const UctRemote remote(peer.session, peer.ep, offer);
            GpuTransfers transfers(peer.session, local.bytes());
            for (std::size_t end = MiB; end > KiB; end -= KiB) {
                transfers.get(remote, local.slice(end - KiB, KiB), end - KiB);
            }
            must(transfers.finish());
            EXPECT_EQ(cuStreamQuery(waiter.stream.handle), CUDA_ERROR_NOT_READY);
            transfers.get(remote, local.slice(0, KiB));
            must(transfers.finish());
            must(cuStreamSynchronize(waiter.stream.handle));
            EXPECT_TRUE(gpu_holds(local.bytes(), 1));
            wire.signal();
        });
    }
}

TEST_F(RealKernels, ApplicationsFaultFailsWhatIsOutstandingAndIsLoggedOnce)
{
    static constexpr std::size_t size = 256 * MiB;
    for (const bool sleeps : {false, true}) {
        run_pair(exposing(size, 1), [&](const Wire& wire) {
            GpuPeer peer(wire);
            int failures = 0;
            peer.session.on_failure = [&](uct_ep_h, ucs_status_t) { ++failures; };
            const UctRemote remote = peer.receive_window(wire);
            const GpuBuffer local(size);
            GpuTransfers transfers(peer.session, local.bytes());
            const OwnKernel faulty("fail");
            for (int number = 0; number < 300; ++number) {
                transfers.get(remote, local.bytes());
            }
            faulty.launch(0);
            const auto has_failed = [&] { return failures != 0; };
            sleeps ? peer.session.sleep_until(has_failed) : peer.session.progress_until(has_failed);
            EXPECT_EQ(transfers.finish(), UCS_ERR_IO_ERROR);
            EXPECT_EQ(transfers.get(remote, local.slice(0, 8)), UCS_ERR_IO_ERROR);
            EXPECT_EQ(failures, 1);
            EXPECT_TRUE(logged_once("has faulted"));
            wire.signal();
        });
    }
}

}  // namespace
}  // namespace zipc::test
