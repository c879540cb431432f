// Transfers beside the application's own work on the GPU: its graph captures and its kernels.

#include "cuda/gpu_test.h"
#include "support/kernels.h"

#include <thread>

namespace zipc::test {
namespace {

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
    for (const GpuMemory kind : shareable_kinds) {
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
            use_gather_kernel_if_built();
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

using OwnKernels = GpuTest;

// Everything that a first transfer sets up happens while the kernel runs.
TEST_F(OwnKernels, FirstTransferReachesAKernelThatWaitsForIt)
{
    for (const GpuMemory kind : shareable_kinds) {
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
            EXPECT_TRUE(waiter.is_running());
            transfers.get(remote, local.slice(0, KiB));
            must(transfers.finish());
            must(cuStreamSynchronize(waiter.stream.handle));
            EXPECT_TRUE(gpu_holds(local.bytes(), 1));
            wire.signal();
        });
    }
}

TEST_F(OwnKernels, ApplicationsFaultFailsWhatIsOutstandingAndIsLoggedOnce)
{
    // A GPU must still be copying when the fault comes. The fake is told to wait.
    const std::size_t size = on_fake_driver() ? MiB : 256 * MiB;
    for (const bool sleeps : {false, true}) {
        run_pair(exposing(size, 1), [&](const Wire& wire) {
            GpuPeer peer(wire);
            int failures = 0;
            peer.session.on_failure = [&](uct_ep_h, ucs_status_t) { ++failures; };
            const UctRemote remote = peer.receive_window(wire);
            const GpuBuffer local(size);
            GpuTransfers transfers(peer.session, local.bytes());
            const OwnKernel faulty("fail");
            if (on_fake_driver()) {
                FAKE(hold)(true);
            }
            for (int number = 0; number < 300; ++number) {
                transfers.get(remote, local.bytes());
            }
            faulty.launch(0);
            EXPECT_NE(cuStreamSynchronize(faulty.stream.handle), CUDA_SUCCESS);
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
