// Bad input, dead peers and a failing driver.

#include "cuda/gpu_test.h"
#include "support/logs.h"

#include <thread>

namespace zipc::test {
namespace {

using GpuBadInput = GpuTest;
using DriverFaults = FakeGpuTest;

TEST_F(GpuBadInput, IsRefusedBeforeAnythingIsQueued)
{
    run_pair(exposing(KiB, 1), [this](const Wire& wire) {
        {
            const GpuPeer peer(wire);
            const UctRemote remote = peer.receive_window(wire);
            const GpuBuffer local(KiB);
            GpuTransfers transfers(peer.session, local.slice(0, 512));
            const auto expect = [](ucs_status_t status, ucs_status_t wanted, const char* cause) {
                EXPECT_EQ(status, wanted) << cause;
                EXPECT_TRUE(logged_once(cause));
            };
            Blob on_host(8);
            expect(transfers.put(remote, local.slice(0, 8), KiB - 7), UCS_ERR_INVALID_ADDR,
                   "out of bounds");
            EXPECT_EQ(remote.get(local.bytes(), -1), UCS_ERR_INVALID_ADDR);
            EXPECT_EQ(remote.put(local.bytes(), 1, Layout::iov), UCS_ERR_INVALID_ADDR);
            expect(transfers.get(remote, local.slice(0, 513)), UCS_ERR_INVALID_ADDR,
                   "local buffer");
            expect(remote.put(all_of(on_host)), UCS_ERR_INVALID_ADDR, "not GPU memory");
            const uct_iov_t iov{local.bytes().data, 8, nullptr, 0, 1};
            expect(uct_ep_put_zcopy(peer.ep, &iov, 1, remote.address, UCT_INVALID_RKEY, nullptr),
                   UCS_ERR_INVALID_PARAM, "no remote key");

            const UctSession host;
            uct_rkey_bundle_t key{};
            const Offer offer = UctWindow(host, all_of(on_host)).offer();
            expect(uct_rkey_unpack(peer.session.component, offer.key.data(), &key),
                   UCS_ERR_INVALID_PARAM, "another kind of memory");
            EXPECT_EQ(uct_ep_flush(peer.ep, 0, nullptr), UCS_OK);
        }
        wire.signal();
        EXPECT_EQ(counters().at("cuda_batches"), 0);
    });
}

TEST_F(GpuBadInput, LocalVirtualMemoryWithAHoleIsRefused)
{
    constexpr std::size_t piece = GpuBuffer::piece_size;
    run_pair(exposing(3 * piece, 1), [&](const Wire& wire) {
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        GpuBuffer segment(3 * piece, GpuMemory::virtual_by_file);
        GpuTransfers transfers(peer.session, segment.slice(0, piece));  // As UCP registers it.
        EXPECT_EQ(transfers.get(remote, segment.bytes()), UCS_INPROGRESS);
        must(transfers.finish());
        EXPECT_TRUE(gpu_holds(segment.bytes(), 1));

        must(cuMemUnmap(on_device(segment.bytes()) + piece, piece));
        EXPECT_EQ(transfers.get(remote, segment.bytes()), UCS_ERR_INVALID_ADDR);
        EXPECT_TRUE(logged_once("local buffer"));
        segment.abandon();
        wire.signal();
    });
}

TEST_F(GpuBadInput, InvalidSettingIsRefusedByName)
{
    run_alone([] {
        set_variable("UCX_ZIPC_CUDA_STREAMS", "0");
        uct_md_h md = nullptr;
        EXPECT_EQ(open_domain(find_component("zipc_cuda"), &md), UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(logged_once("UCX_ZIPC_CUDA_STREAMS"));
    });
}

TEST_F(GpuBadInput, KernelSettingIsWarnedOfOnlyInABuildWithoutNvcc)
{
    run_alone([] {
        set_variable("UCX_ZIPC_CUDA_BATCH", "y");
        set_variable("UCX_ZIPC_CUDA_KERNEL", "y");
        const Gpu gpu;
        const UctSession session("zipc_cuda");
        EXPECT_TRUE(has_gather_kernel() || logged_once("built without nvcc"));
    });
}

TEST_F(GpuBadInput, PeerGoneFirstFailsLaterTransfersAndTellsTheHandlerOnce)
{
    for (const bool crashes : {false, true}) {
        const auto owner = [&](const Wire& wire) {
            const GpuPeer peer(wire);
            const Exposed exposed(peer, wire, KiB, 1);
            wire.wait();
            if (crashes) {
                crash();
            }
        };
        run_pair(owner, [](const Wire& wire) {
            GpuPeer peer(wire);
            int failures = 0;
            peer.session.on_failure = [&](uct_ep_h, ucs_status_t) { ++failures; };
            const UctRemote remote = peer.receive_window(wire);
            const GpuBuffer local(KiB);
            wire.signal();
            wire.wait_for_exit();
            for (int round = 0; round < 3; ++round) {
                EXPECT_EQ(remote.put(local.bytes()), UCS_ERR_CONNECTION_RESET);
                must(uct_ep_check(peer.ep, 0, nullptr));
                uct_worker_progress(peer.session.worker);
            }
            EXPECT_EQ(uct_ep_flush(peer.ep, 0, nullptr), UCS_ERR_CONNECTION_RESET);
            EXPECT_EQ(failures, 1);
            EXPECT_TRUE(logged_once("has exited"));
        });
    }
}

TEST_F(DriverFaults, FailedOpenFailsThatKeyAlone)
{
    run_pair(exposing_two(2 * MiB), [](const Wire& wire) {
        const GpuPeer peer(wire);
        const Offer first = Offer::receive(wire);
        FAKE(fail)("cuIpcOpenMemHandle", 1, CUDA_ERROR_OUT_OF_MEMORY);
        uct_rkey_bundle_t key{};
        EXPECT_EQ(uct_rkey_unpack(peer.session.component, first.key.data(), &key),
                  UCS_ERR_UNREACHABLE);
        EXPECT_TRUE(logged_once("free GPU memory"));
        EXPECT_TRUE(remote_holds(peer.session, peer.receive_window(wire), KiB, 2));
        EXPECT_TRUE(remote_holds(peer.session, {peer.session, peer.ep, first}, KiB, 1));
        wire.signal();
    });
}

TEST_F(DriverFaults, HandleThatIsStillMappedIsTriedAgain)
{
    run_pair(exposing(KiB, 1), [](const Wire& wire) {
        const GpuPeer peer(wire);
        FAKE(fail)("cuIpcOpenMemHandle", 1, CUDA_ERROR_ALREADY_MAPPED);
        EXPECT_TRUE(remote_holds(peer.session, peer.receive_window(wire), KiB, 1));
        EXPECT_EQ(FAKE(calls)("cuIpcOpenMemHandle"), 2);
        wire.signal();
    });
}

TEST_F(DriverFaults, StickyErrorCompletesEverythingWakesSleepersAndIsLoggedOnce)
{
    for (const bool sleeps : {false, true}) {
        run_pair(exposing(KiB, 1), [&](const Wire& wire) {
            {
                GpuPeer peer(wire);
                int failures = 0;
                peer.session.on_failure = [&](uct_ep_h, ucs_status_t) { ++failures; };
                const UctRemote remote = peer.receive_window(wire);
                const GpuBuffer local(KiB);
                const UctWindow own(peer.session, local.bytes());
                const UctRemote itself(peer.session, peer.session.connect(peer.session.address()),
                                       own.offer());
                GpuTransfers transfers(peer.session, local.bytes());
                FAKE(hold)(true);
                for (int number = 0; number < 5; ++number) {
                    transfers.get(remote, local.slice(0, 8));
                    transfers.get(itself, local.slice(8, 8), 16);
                }
                std::thread faulting([] {
                    std::this_thread::sleep_for(std::chrono::milliseconds(50));
                    FAKE(fault)(CUDA_ERROR_ILLEGAL_ADDRESS);
                });
                const auto both_failed = [&] { return failures == 2; };
                sleeps ? peer.session.sleep_until(both_failed)
                       : peer.session.progress_until(both_failed);
                faulting.join();
                EXPECT_EQ(transfers.finish(), UCS_ERR_IO_ERROR);
                EXPECT_EQ(transfers.get(remote, local.slice(0, 8)), UCS_ERR_IO_ERROR);
                EXPECT_TRUE(logged_once("CUDA_ERROR_ILLEGAL_ADDRESS"));
            }
            EXPECT_EQ(FAKE(live_objects)(), 0);
            wire.signal();
        });
    }
}

// Fails each driver call of a whole session in turn, in the initiator or in the owner.
class EachCallFails : public FakeGpuTest,
                      public testing::WithParamInterface<std::tuple<GpuMemory, bool>> {
protected:
    static constexpr std::size_t size = 3 * MiB;
    static constexpr std::size_t piece = 4 * KiB;
    static constexpr std::size_t pieces = 10;

    // Returns whether the failure struck.
    static bool with_failure(std::uint64_t nth, const std::function<void()>& body)
    {
        const std::uint64_t objects = FAKE(live_objects)();
        const std::size_t descriptors = count_descriptors();
        FAKE(fail)(nullptr, nth, CUDA_ERROR_UNKNOWN);
        body();
        const bool struck = nth != 0 && !FAKE(failure_is_armed)();
        FAKE(fail)(nullptr, 0, CUDA_SUCCESS);
        EXPECT_EQ(FAKE(live_objects)(), objects) << "call " << nth;
        EXPECT_LE(count_descriptors(), descriptors) << "call " << nth;
        take_logs();
        return struck;
    }

    static void offer(const Wire& wire, const GpuBuffer& buffer)
    {
        UctSession session("zipc_cuda");
        session.pair_up(wire);
        const UctWindow window(session, buffer.bytes());
        window.offer().send(wire);
        wire.wait();
    }

    // Returns whether every transfer reported success.
    static bool fetch(const Wire& wire, const GpuBuffer& local)
    {
        UctSession session("zipc_cuda");
        session.on_failure = [](uct_ep_h, ucs_status_t) {};
        uct_ep_h ep = session.pair_up(wire);
        const Offer offer = Offer::receive(wire);
        uct_rkey_bundle_t probe{};
        if (uct_rkey_unpack(session.component, offer.key.data(), &probe) != UCS_OK) {
            return false;
        }
        GpuTransfers transfers(session, local.bytes());
        bool posted = true;
        const auto get = [&](std::size_t at, std::size_t length) {
            const uct_iov_t iov{local.bytes().data + at, length, transfers.handle(), 0, 1};
            posted &= transfers.completions.track(uct_ep_get_zcopy(
                          ep, &iov, 1, offer.address + at, probe.rkey, &transfers.completions)) ==
                      UCS_INPROGRESS;
        };
        for (std::size_t index = pieces; index-- > 0;) {
            get(index * piece, piece);
        }
        get(pieces * piece, size - pieces * piece);
        session.sleep_until([&] { return transfers.completions.are_all_in(); });
        uct_rkey_release(session.component, &probe);
        return posted && transfers.finish() == UCS_OK;
    }
};

INSTANTIATE_TEST_SUITE_P(, EachCallFails,
                         testing::Combine(testing::Values(GpuMemory::legacy,
                                                          GpuMemory::virtual_by_file,
                                                          GpuMemory::pool_by_file),
                                          testing::Bool()));

TEST_P(EachCallFails, NothingLeaksHangsOrArrivesWrong)
{
    const GpuMemory kind = std::get<0>(GetParam());
    const bool in_owner = std::get<1>(GetParam());
    // The first round warms up what stays for the life of the process.
    const auto each_round =
        [](const Wire& wire, bool fails_here, const std::function<void()>& prepare,
           const std::function<void()>& body, const std::function<void()>& verify) {
            body();
            std::uint64_t nth = 0;
            for (bool struck = true; struck && !HasFailure();) {
                prepare();
                ++nth;
                wire.send_value(struck = with_failure(fails_here ? nth : 0, body));
                struck |= wire.receive_value<bool>();
                verify();
            }
            EXPECT_GT(nth, 4);
        };
    const auto owner = [&](const Wire& wire) {
        const Gpu gpu;
        const GpuBuffer buffer(size, kind);
        gpu_fill(buffer.bytes(), 1);
        each_round(
            wire, in_owner, [] {}, [&] { offer(wire, buffer); }, [] {});
    };
    run_pair(owner, [&](const Wire& wire) {
        use_gather_kernel_if_built();
        set_variable("UCX_ZIPC_CUDA_BATCH", "y");
        set_variable("UCX_ZIPC_CUDA_SPLIT", "y");
        set_variable("UCX_ZIPC_CUDA_SPLIT_THRESH", "1m");
        set_variable("UCX_ZIPC_CUDA_STREAMS", "2");
        const Gpu gpu;
        const GpuBuffer local(size);
        bool succeeded = false;
        const auto body = [&] {
            succeeded = fetch(wire, local);
            wire.signal();
        };
        each_round(
            wire, !in_owner, [&] { gpu_fill(local.bytes(), 0); }, body,
            [&] { EXPECT_TRUE(!succeeded || gpu_holds(local.bytes(), 1)); });
        EXPECT_TRUE(succeeded);
    });
}

}  // namespace
}  // namespace zipc::test
