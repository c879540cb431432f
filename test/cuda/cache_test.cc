// When mappings of peers' GPU memory close.

#include "cuda/gpu_test.h"

#include <thread>

namespace zipc::test {
namespace {

using GpuCache = GpuTest;

TEST_F(GpuCache, MappingEvictedInFlightLastsUntilItsCopyHasDrained)
{
    run_pair(exposing_two(2 * MiB), [](const Wire& wire) {
        set_variable("UCX_ZIPC_CACHE_MAX_REGIONS", "1");
        const GpuPeer peer(wire);
        const UctRemote first = peer.receive_window(wire);
        const UctRemote second = peer.receive_window(wire);
        const GpuBuffer local(4 * MiB);
        GpuTransfers transfers(peer.session, local.bytes());
        // So that no idle mapping is being closed while the copies are held.
        transfers.get(first, local.slice(0, 8));
        must(transfers.finish());
        spin_until([] { return spy::live_imports() == 1; });
        spy::hold_copies(true);
        transfers.get(first, local.slice(0, 2 * MiB));
        transfers.get(second, local.slice(2 * MiB, 2 * MiB));
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        EXPECT_EQ(spy::live_imports(), 2);
        spy::hold_copies(false);
        must(transfers.finish());
        EXPECT_TRUE(gpu_holds(local.slice(0, 2 * MiB), 1) &&
                    gpu_holds(local.slice(2 * MiB, 2 * MiB), 2));
        spin_until([] { return spy::live_imports() == 1; });
        wire.signal();
    });
}

TEST_F(GpuCache, TurnedOffOpensOnceAndClosesOnceAfterTheLastCompletion)
{
    run_pair(exposing(MiB, 1), [](const Wire& wire) {
        set_variable("UCX_ZIPC_CUDA_CACHE", "n");
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(MiB);
        GpuTransfers transfers(peer.session, local.bytes());
        spy::hold_copies(true);
        for (std::size_t offset = 0; offset < MiB; offset += MiB / 4) {
            transfers.get(remote, local.slice(offset, MiB / 4), offset);
        }
        EXPECT_EQ(spy::closes(), 0);
        spy::hold_copies(false);
        must(transfers.finish());
        EXPECT_TRUE(gpu_holds(local.bytes(), 1));
        spin_until([] { return spy::live_imports() == 0; });
        EXPECT_EQ(spy::open_attempts(), 1);
        EXPECT_EQ(spy::closes(), 1);
        wire.signal();
    });
}

TEST_F(GpuCache, RevokedMappingClosesAfterItsCopyThoughProgressIsNeverCalled)
{
    run_pair(exposing_then_freeing(2 * MiB), [](const Wire& wire) {
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(MiB);
        GpuTransfers transfers(peer.session, local.bytes());
        spy::hold_copies(true);
        transfers.get(remote, local.bytes());
        wire.meet();
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        EXPECT_EQ(spy::live_imports(), 1);
        spy::hold_copies(false);
        spin_until([] { return spy::live_imports() == 0; });
        must(transfers.finish());
        wire.signal();
    });
}

TEST_F(GpuCache, MappingRevokedInAnOpenBatchClosesOnceThatIsSubmitted)
{
    run_pair(exposing_then_freeing(2 * MiB), [](const Wire& wire) {
        set_variable("UCX_ZIPC_CUDA_BATCH", "y");
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(KiB);
        EXPECT_EQ(remote.start_get(local.bytes(), 0, Layout::zcopy), UCS_INPROGRESS);
        wire.meet();
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        must(uct_ep_fence(peer.ep, 0));
        spin_until([] { return spy::live_imports() == 0; });
        wire.signal();
    });
}

TEST_F(GpuCache, SendingAndFreeingTenTimesTheDeviceNeverRunsOut)
{
    static constexpr std::size_t size = 16 * MiB;
    static constexpr std::size_t rounds = 40;
    const std::string device_size = std::to_string(rounds * size / 10);
    const auto owner = [&](const Wire& wire) {
        set_variable("FAKE_CUDA_MEMORY", device_size);
        const GpuPeer peer(wire);
        for (std::size_t round = 0; round < rounds; ++round) {
            const GpuBuffer buffer(size);
            gpu_fill(buffer.slice(0, KiB), round);
            const UctWindow window(peer.session, buffer.bytes());
            window.offer().send(wire);
            wire.wait();
        }
    };
    run_pair(owner, [&](const Wire& wire) {
        set_variable("FAKE_CUDA_MEMORY", device_size);
        const GpuPeer peer(wire);
        for (std::size_t round = 0; round < rounds; ++round) {
            EXPECT_TRUE(remote_holds(peer.session, peer.receive_window(wire), KiB, round));
            spin_until([] { return spy::live_imports() == 1; });
            wire.signal();
        }
    });
}

TEST_F(GpuCache, MemoryOfACrashedOwnerCanBeAllocatedAgain)
{
    static constexpr std::size_t most = 48 * MiB;
    const std::string device_size = std::to_string(64 * MiB);
    const auto owner = [&](const Wire& wire) {
        set_variable("FAKE_CUDA_MEMORY", device_size);
        const GpuPeer peer(wire);
        const Exposed exposed(peer, wire, most, 1);
        wire.wait();
        crash();
    };
    run_pair(owner, [&](const Wire& wire) {
        set_variable("FAKE_CUDA_MEMORY", device_size);
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        EXPECT_TRUE(remote_holds(peer.session, remote, KiB, 1));
        const std::size_t while_mapped = free_gpu_memory();
        wire.signal();
        wire.wait_for_exit();
        spin_until(
            [&] { return spy::live_imports() == 0 && free_gpu_memory() >= while_mapped + most; });
        const GpuBuffer again(most);
    });
}

}  // namespace
}  // namespace zipc::test
