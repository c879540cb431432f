// While a kernel of the application's spins, whatever synchronises the device blocks. No call of
// zipc's may, for the kernel may be waiting for it.

#include "cuda/driver/closer.h"
#include "cuda/driver/driver.h"
#include "cuda/gpu_test.h"
#include "support/kernels.h"
#include "support/logs.h"

#include <thread>

namespace zipc::test {
namespace {

class WhileAKernelSpins : public GpuTest {
protected:
    static constexpr std::size_t size = 4 * MiB;

    // Offers one allocation after another, each when the last has been freed at a signal.
    static Role exposing_in_turn(std::uint64_t rounds, GpuMemory kind)
    {
        return [=](const Wire& wire) {
            const GpuPeer peer(wire);
            for (std::uint64_t round = 0; round < rounds; ++round) {
                const Exposed exposed(peer, wire, size, round, kind);
                wire.wait();
            }
        };
    }

    // The buffer is made beforehand, since freeing it would synchronise.
    static bool arrives(const GpuPeer& peer, const UctRemote& remote, const GpuBuffer& local,
                        std::uint64_t seed)
    {
        GpuTransfers transfers(peer.session, local.bytes());
        return transfers.get(remote, local.bytes()) == UCS_INPROGRESS &&
               transfers.finish() == UCS_OK && gpu_holds(local.bytes(), seed);
    }
};

TEST_F(WhileAKernelSpins, AnOwnerFreesAndAllocatesAgainAndTransfersGoOn)
{
    constexpr std::uint64_t rounds = 4;
    for (const GpuMemory kind : shareable_kinds) {
        SCOPED_TRACE(name_of(kind));
        set_variable("UCX_ZIPC_TIMEOUT", "86400s");
        run_pair(exposing_in_turn(rounds, kind), [&](const Wire& wire) {
            const GpuPeer peer(wire);
            const GpuBuffer local(size);
            SpinningKernel kernel;
            kernel.start();
            for (std::uint64_t round = 0; round < rounds; ++round) {
                const UctRemote remote = peer.receive_window(wire);
                EXPECT_TRUE(arrives(peer, remote, local, round));
                EXPECT_TRUE(kernel.is_running());
                if (round == rounds - 1) {
                    // The same key returns to the GPU once the old mapping has closed.
                    kernel.release();
                    close_deferred();
                    EXPECT_TRUE(arrives(peer, remote, local, round));
                    EXPECT_EQ(spy::live_imports(), 1);
                }
                wire.signal();
            }
            // A GPU may refuse no handle, or close at once.
            allow_warning("cannot be closed until this process's kernels end");
        });
        ::unsetenv("UCX_ZIPC_TIMEOUT");
        const CounterValues sums = take_counters();
        EXPECT_GE(sums.at("cuda_get_bytes"), (kind == GpuMemory::legacy ? 2 : rounds + 1) * size);
        EXPECT_EQ(sums.at("cuda_get_bytes") + sums.at("cuda_staged_bytes"), (rounds + 1) * size);
    }
}

TEST_F(WhileAKernelSpins, MessagesArriveBesideCudaIpcFromAnOwnerThatFreesEachBuffer)
{
    if (!outscores_cuda_ipc) {
        GTEST_SKIP() << loses_to_cuda_ipc;
    }
    ::unsetenv("UCX_TLS");
    constexpr std::uint64_t rounds = 4;
    const auto owner = [&](const Wire& wire) {
        const UcpGpuPeer peer(wire);
        for (std::uint64_t round = 0; round < rounds; ++round) {
            const GpuBuffer buffer(size);
            gpu_fill(buffer.bytes(), round);
            peer.session.send(peer.ep, buffer.bytes());
        }
        peer.session.meet(wire);
    };
    run_pair(owner, [&](const Wire& wire) {
        const UcpGpuPeer peer(wire);
        const GpuBuffer local(size);
        SpinningKernel kernel;
        kernel.start();
        for (std::uint64_t round = 0; round < rounds; ++round) {
            peer.session.receive(local.bytes());
            EXPECT_TRUE(gpu_holds(local.bytes(), round));
        }
        EXPECT_TRUE(kernel.is_running());
        allow_warning("cannot be closed until this process's kernels end");
        peer.session.meet(wire);
    });
    const CounterValues sums = take_counters();
    EXPECT_EQ(sums.at("gpu_to_gpu_bytes") + sums.at("cuda_staged_bytes"), rounds * size);
}

// The fake aborts an owner that frees pool memory before its importers have.
TEST_F(WhileAKernelSpins, APeersFreeOfPoolMemoryDoesNotWaitBehindABlockedClose)
{
    const auto owner = [](const Wire& wire) {
        set_variable("UCX_ZIPC_TIMEOUT", "86400s");
        const GpuPeer peer(wire);
        {
            const Exposed pooled(peer, wire, size, 1, GpuMemory::pool_by_file);
            {
                const Exposed plain(peer, wire, size, 2);
                wire.wait();
            }
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
        }
        wire.meet();
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        const UctRemote pooled = peer.receive_window(wire);
        const UctRemote plain = peer.receive_window(wire);
        SpinningKernel kernel;
        kernel.start();
        wire.meet();
        EXPECT_TRUE(kernel.is_running());
        wire.signal();
    });
}

class EndingWhileAKernelSpins : public WhileAKernelSpins,
                                public testing::WithParamInterface<GpuMemory> {};
INSTANTIATE_TEST_SUITE_P(, EndingWhileAKernelSpins, testing::ValuesIn(shareable_kinds),
                         [](const auto& info) { return name_of(info.param); });

TEST_P(EndingWhileAKernelSpins, APeersDeathIsReportedAndUcxClosesAndTheProcessExits)
{
    const auto owner = [](const Wire& wire) {
        const GpuPeer peer(wire);
        const Exposed exposed(peer, wire, size, 1, GetParam());
        wire.wait();
        crash();
    };
    for (const bool closes_ucx : {false, true}) {
        run_pair(owner, [&](const Wire& wire) {
            set_variable("UCX_ZIPC_CUDA_BATCH", "y");
            use_gather_kernel_if_built();
            const Gpu gpu;
            const GpuBuffer local(size);
            SpinningKernel kernel;
            // It changes UCX's hooks at its end. Left open, it looks like a leak to a sanitizer.
            std::optional<UcpSession> context;
            if (closes_ucx || !has_sanitizer) {
                context.emplace();
            }
            std::optional<GpuPeer> peer(wire);
            kernel.start();
            unsigned failures = 0;
            peer->session.on_failure = [&](uct_ep_h, ucs_status_t) { ++failures; };
            EXPECT_TRUE(arrives(*peer, peer->receive_window(wire), local, 1));
            wire.signal();
            peer->session.progress_until([&] { return failures != 0; });
            if (closes_ucx) {
                peer.reset();
                context.reset();
            }
            EXPECT_TRUE(kernel.is_running());
            std::exit(EXIT_SUCCESS);
        });
    }
}

TEST_P(EndingWhileAKernelSpins, UcxClosesBehindAMappingWhoseCloseIsBlocked)
{
    run_pair(exposing_in_turn(1, GetParam()), [](const Wire& wire) {
        const Gpu gpu;
        SpinningKernel kernel;
        {
            const UcpSession context;
            const GpuPeer peer(wire);
            const UctRemote remote = peer.receive_window(wire);
            kernel.start();
            wire.signal();
            wire.wait_for_exit();
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
        }
        EXPECT_TRUE(kernel.is_running());
        must(cuCtxSetCurrent(gpu.context));
        kernel.release();
        spin_until([] { return spy::live_imports() == 0; });
    });
}

using Closes = GpuTest;

TEST_F(Closes, LongQueueOfQuickOnesDoesNotHoldUpAnOpen)
{
    run_alone([] {
        ASSERT_TRUE(cuda::load_driver(cuda::Initialise::if_needed));
        std::atomic<bool> has_given_up{false};
        auto closer = cuda::Closer::start("closer", cuda::Closer::Timing::background);
        ASSERT_TRUE(closer);
        for (int count = 0; count < 5000; ++count) {
            (*closer)->post([&] {
                std::this_thread::sleep_for(std::chrono::milliseconds(has_given_up ? 0 : 1));
            });
        }
        EXPECT_FALSE((*closer)->catch_up(std::chrono::milliseconds(100)));
        has_given_up = true;
    });
}

using DeferredCloses = WhileAKernelSpins;

TEST_F(DeferredCloses, HappenOnlyWhenTheApplicationAsksOrClosesUcx)
{
    for (const GpuMemory kind : {GpuMemory::legacy, GpuMemory::virtual_by_file}) {
        run_pair(exposing_in_turn(2, kind), [](const Wire& wire) {
            set_variable("UCX_ZIPC_CUDA_DEFER_CLOSE", "yes");
            const Gpu gpu;
            const GpuBuffer local(size);
            {
                const GpuPeer peer(wire);
                EXPECT_TRUE(arrives(peer, peer.receive_window(wire), local, 0));
                wire.signal();
                const UctRemote remote = peer.receive_window(wire);
                EXPECT_TRUE(arrives(peer, remote, local, 1));
                allow_warning("call zipc_cuda_close_deferred()");
                const std::int64_t before = spy::live_imports();
                std::this_thread::sleep_for(std::chrono::milliseconds(100));
                EXPECT_EQ(spy::live_imports(), before);

                close_deferred();
                EXPECT_EQ(spy::live_imports(), before - 1);
                EXPECT_TRUE(arrives(peer, remote, local, 1));
                wire.signal();
                wire.wait_for_exit();
                std::this_thread::sleep_for(std::chrono::milliseconds(100));
                EXPECT_EQ(spy::live_imports(), 1);
            }
            EXPECT_EQ(spy::live_imports(), 0);
            close_deferred();  // With nothing open, it does nothing.
            must(cuCtxSetCurrent(gpu.context));
        });
    }
}

}  // namespace
}  // namespace zipc::test
