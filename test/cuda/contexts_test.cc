// Devices, contexts and threads, as applications arrange them.

#include "cuda/gpu_test.h"

#include <thread>

namespace zipc::test {
namespace {

CUcontext current_context()
{
    CUcontext context = nullptr;
    must(cuCtxGetCurrent(&context));
    return context;
}

class TwoGpus : public GpuTest {
    void SetUp() override
    {
        if (!is_possible([] { const Gpu second(1); })) {
            GTEST_SKIP() << "needs two GPUs";
        }
    }
};

TEST_F(TwoGpus, OneKeyServesLocalBuffersOnEitherDevice)
{
    for (const GpuMemory kind : shareable_kinds) {
        run_pair(exposing(MiB, 1, kind), [](const Wire& wire) {
            {
                const GpuPeer peer(wire);
                const UctRemote remote = peer.receive_window(wire);
                EXPECT_TRUE(remote_holds(peer.session, remote, MiB, 1));
                const Gpu second(1);
                EXPECT_TRUE(remote_holds(peer.session, remote, MiB, 1));
                EXPECT_EQ(current_context(), second.context);
            }
            wire.signal();
        });
    }
}

TEST_F(TwoGpus, HiddenFromEachOtherAreNotTakenForOne)
{
    const auto owner = [](const Wire& wire) {
        set_variable("CUDA_VISIBLE_DEVICES", "0");
        exposing(MiB, 1)(wire);
    };
    const auto with_peer_access =
        [&](const char* allowed, const std::function<void(const GpuPeer&, const Offer&)>& check) {
            run_pair(owner, [&](const Wire& wire) {
                set_variable("CUDA_VISIBLE_DEVICES", "1");
                set_variable("FAKE_CUDA_PEER_ACCESS", allowed);
                const GpuPeer peer(wire);
                check(peer, Offer::receive(wire));
                wire.signal();
            });
        };
    with_peer_access("1", [](const GpuPeer& peer, const Offer& offer) {
        EXPECT_TRUE(remote_holds(peer.session, {peer.session, peer.ep, offer}, MiB, 1));
    });
    if (on_fake_driver()) {
        with_peer_access("0", [](const GpuPeer& peer, const Offer& offer) {
            uct_rkey_bundle_t key{};
            EXPECT_EQ(uct_rkey_unpack(peer.session.component, offer.key.data(), &key),
                      UCS_ERR_UNREACHABLE);
            EXPECT_EQ(uct_rkey_unpack(peer.session.component, offer.key.data(), &key),
                      UCS_ERR_UNREACHABLE);
            EXPECT_TRUE(logged_once("cannot map GPU memory"));
        });
    }
}

using GpuContexts = GpuTest;

TEST_F(GpuContexts, ThreadThatNeverCalledCudaUnpacksAndTransfers)
{
    const auto owner = [](const Wire& wire) {
        const GpuPeer peer(wire);
        const GpuBuffer buffer(MiB);
        gpu_fill(buffer.bytes(), 1);
        std::thread([&] {
            const UctWindow window(peer.session, buffer.bytes());
            window.offer().send(wire);
            EXPECT_EQ(current_context(), nullptr);
            wire.wait();
        }).join();
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        const GpuBuffer local(MiB);
        std::thread([&] {
            const UctRemote remote = peer.receive_window(wire);
            GpuTransfers transfers(peer.session, local.bytes());
            EXPECT_EQ(transfers.get(remote, local.bytes()), UCS_INPROGRESS);
            peer.session.sleep_until([&] { return transfers.completions.are_all_in(); });
            EXPECT_EQ(current_context(), nullptr);
        }).join();
        EXPECT_TRUE(gpu_holds(local.bytes(), 1));
        EXPECT_EQ(current_context(), peer.gpu.context);
        wire.signal();
    });
}

TEST_F(GpuContexts, ApplicationsOwnContextsAreDestroyedAndMadeAnew)
{
    static constexpr std::size_t size = 64 * KiB;
    const auto in_own_contexts = [](const std::function<void(std::uint64_t)>& body) {
        for (std::uint64_t round = 1; round <= 3; ++round) {
            CUcontext own = create_context();
            body(round);
            EXPECT_EQ(current_context(), own);
            must(cuCtxDestroy(own));
        }
    };
    const auto owner = [&](const Wire& wire) {
        const GpuPeer peer(wire);
        in_own_contexts([&](std::uint64_t round) {
            Exposed exposed(peer, wire, size, round);
            wire.wait();
            exposed.buffer.abandon();
        });
    };
    run_pair(owner, [&](const Wire& wire) {
        set_variable("UCX_ZIPC_CUDA_BATCH", "y");
        use_gather_kernel_if_built();
        const GpuPeer peer(wire);
        in_own_contexts([&](std::uint64_t round) {
            const UctRemote remote = peer.receive_window(wire);
            const GpuBuffer local(size);
            GpuTransfers transfers(peer.session, local.bytes());
            for (std::size_t at = size; at > 0; at -= KiB) {
                transfers.get(remote, local.slice(at - KiB, KiB), at - KiB);
            }
            must(transfers.finish());
            EXPECT_TRUE(gpu_holds(local.bytes(), round));
            wire.signal();
        });
    });
}

TEST_F(GpuContexts, InitiatorResetsItsDeviceAndKeepsUsingTheKey)
{
    for (const GpuMemory kind : shareable_kinds) {
        run_pair(exposing(MiB, 1, kind), [](const Wire& wire) {
            {
                GpuPeer peer(wire);
                const UctRemote remote = peer.receive_window(wire);
                for (int round = 0; round < 3; ++round) {
                    EXPECT_TRUE(remote_holds(peer.session, remote, MiB, 1));
                    {
                        const GpuBuffer local(MiB);
                        EXPECT_EQ(remote.start_get(local.bytes(), 0, Layout::zcopy),
                                  UCS_INPROGRESS);
                        static_cast<void>(peer.session.sleep(std::chrono::seconds(30)));
                        peer.session.progress_until(
                            [&] { return uct_ep_flush(peer.ep, 0, nullptr) == UCS_OK; });
                    }
                    peer.gpu.reset();  // The last shuts CUDA down before UCX.
                }
            }
            EXPECT_EQ(on_fake_driver() ? FAKE(live_objects)() : 0, 0);
            wire.signal();
        });
    }
}

TEST_F(GpuContexts, OwnersResetRevokesItsMemoryWithNoFreeToHook)
{
    const auto owner = [](const Wire& wire) {
        GpuPeer peer(wire);
        {
            const GpuBuffer earlier(MiB);
            static_cast<void>(UctWindow(peer.session, earlier.bytes()).offer());
            std::this_thread::sleep_for(std::chrono::milliseconds(5));
        }
        // The next is shared just after the review that found nothing left to watch.
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        Exposed exposed(peer, wire, MiB, 1);
        wire.wait();
        peer.gpu.reset();
        exposed.buffer.abandon();
        wire.wait();
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        const Offer offer = Offer::receive(wire);
        const UctRemote remote(peer.session, peer.ep, offer);
        const CachedMapping mapping(peer, offer);
        const GpuBuffer local(8);
        GpuTransfers transfers(peer.session, local.bytes());
        wire.signal();
        spin_until([&] { return !mapping.is_open(); });
        EXPECT_EQ(transfers.get(remote, local.bytes()), UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(logged_once("stale"));
        wire.signal();
    });
}

TEST_F(GpuContexts, BothEndpointsInOneProcessOnSeveralThreads)
{
    run_alone([] {
        set_variable("UCX_ZIPC_CUDA_BATCH", "y");
        const Gpu gpu;
        const UctSession keeper("zipc_cuda");
        const auto work = [&](std::uint64_t seed) {
            must(cuCtxSetCurrent(gpu.context));
            UctSession session("zipc_cuda");
            uct_ep_h ep = session.connect(keeper.address());
            for (std::uint64_t round = seed; round < seed + 20; ++round) {
                // Each put reads what the one before it wrote.
                const GpuBuffer chain(8 * KiB);
                gpu_fill(chain.slice(0, KiB), round);
                const UctWindow window(keeper, chain.bytes());
                const UctRemote remote(session, ep, window.offer());
                GpuTransfers transfers(session, chain.bytes());
                for (std::size_t at = KiB; at < 8 * KiB; at += KiB) {
                    transfers.put(remote, chain.slice(at - KiB, KiB), at);
                }
                must(transfers.finish());
                EXPECT_TRUE(gpu_holds(chain.slice(7 * KiB, KiB), round));
            }
        };
        std::thread other(work, 100);
        work(0);
        other.join();
    });
}

TEST_F(GpuContexts, ApplicationsOwnIpcMappingOutlivesOurs)
{
    const auto owner = [](const Wire& wire) {
        const GpuPeer peer(wire);
        const Exposed exposed(peer, wire, 2 * MiB, 1);
        wire.send_value(ipc_handle_of(on_device(exposed.buffer.bytes())));
        wire.wait();
    };
    run_pair(owner, [](const Wire& wire) {
        const Gpu gpu;
        CUdeviceptr own = 0;
        {
            const GpuPeer peer(wire);
            const UctRemote remote = peer.receive_window(wire);
            own = open_ipc_handle(wire.receive_value<CUipcMemHandle>());
            EXPECT_TRUE(remote_holds(peer.session, remote, 2 * MiB, 1));
        }
        must(cuCtxSetCurrent(gpu.context));
        EXPECT_TRUE(gpu_holds({reinterpret_cast<std::byte*>(own), 2 * MiB}, 1));
        must(cuIpcCloseMemHandle(own));
        wire.signal();
    });
}

TEST_F(GpuContexts, ExitWithEverythingOpenIsQuiet)
{
    const auto owner = [](const Wire& wire) {
        const GpuPeer peer(wire);
        const Exposed exposed(peer, wire, MiB, 1);
        wire.wait_for_exit();
        std::exit(EXIT_SUCCESS);
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        std::exit(remote_holds(peer.session, remote, MiB, 1) ? EXIT_SUCCESS : EXIT_FAILURE);
    });
}

TEST_F(GpuContexts, WithNoDeviceThereIsNoDomainAndNoOutput)
{
    run_alone([] {
        set_variable("CUDA_VISIBLE_DEVICES", "");
        uct_component_attr_t attributes{};
        attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
        must(uct_component_query(find_component("zipc_cuda"), &attributes));
        EXPECT_EQ(attributes.md_resource_count, 0);
    });
}

}  // namespace
}  // namespace zipc::test
