// Memory that cannot be mapped, or not yet: cuda_ipc or the application has a mapping in the way,
// or the GPUs cannot reach each other.

#include "cuda/gpu_test.h"
#include "support/logs.h"

#include <thread>

namespace zipc::test {
namespace {

class OtherMappings : public GpuTest {
protected:
    static constexpr std::size_t size = 4 * MiB;
    static constexpr std::uint64_t messages = 20;

    // An open that is waited for would then outlast the test.
    OtherMappings() { set_variable("UCX_ZIPC_TIMEOUT", "86400s"); }
    ~OtherMappings() override { ::unsetenv("UCX_ZIPC_TIMEOUT"); }

    static void send_messages(const UcpGpuPeer& peer, const GpuBuffer& buffer)
    {
        for (std::uint64_t seed = 0; seed < messages; ++seed) {
            gpu_fill(buffer.slice(0, MiB), seed);
            peer.session.send(peer.ep, buffer.slice(0, MiB));
        }
    }

    static void receive_messages(const UcpGpuPeer& peer)
    {
        const GpuBuffer local(MiB);
        for (std::uint64_t seed = 0; seed < messages; ++seed) {
            peer.session.receive(local.bytes());
            EXPECT_TRUE(gpu_holds(local.bytes(), seed));
        }
    }

    // The application has its own reason to open a handle; a GPU may not refuse zipc for it.
    static void expect_one_warning_and_few_opens(const char* cause)
    {
        const std::vector<std::string> lines = take_logs();
        EXPECT_TRUE(lines.size() == 1 || (lines.empty() && !on_fake_driver()));
        for (const std::string& line : lines) {
            EXPECT_NE(line.find(cause), std::string::npos) << line;
        }
        EXPECT_LT(spy::open_attempts(), messages / 2);
    }
};

TEST_F(OtherMappings, BesideCudaIpcAnOwnerFreesAndAllocatesAgainAndTheBytesStayOnTheGpu)
{
    if (!ucp_has_gpu_rma) {
        GTEST_SKIP() << no_gpu_rma;
    }
    ::unsetenv("UCX_TLS");
    // Keys of messages have no part for cuda_ipc, so it matters which kind of key comes first.
    for (const std::uint64_t first_with_window : {0, 1}) {
        constexpr std::uint64_t rounds = 5;
        const auto owner = [&](const Wire& wire) {
            const UcpGpuPeer peer(wire);
            for (std::uint64_t round = 0; round < rounds; ++round) {
                const GpuBuffer buffer(size);
                gpu_fill(buffer.bytes(), round);
                if (round >= first_with_window) {
                    const UcpWindow window(peer.session, buffer.bytes());
                    window.offer().send(wire);
                    peer.session.wait(wire);
                }
                peer.session.send(peer.ep, buffer.bytes());
            }
            peer.session.meet(wire);
        };
        run_pair(owner, [&](const Wire& wire) {
            const UcpGpuPeer peer(wire);
            const GpuBuffer local(size);
            for (std::uint64_t round = 0; round < rounds; ++round) {
                if (round >= first_with_window) {
                    spin_until([&] {
                        return ucp_worker_progress(peer.session.worker) == 0 && wire.has_input();
                    });
                    must(UcpRemote(peer.session, peer.ep, Offer::receive(wire)).get(local.bytes()));
                    EXPECT_TRUE(gpu_holds(local.bytes(), round));
                    gpu_fill(local.bytes(), rounds);
                    wire.signal();
                }
                peer.session.receive(local.bytes());
                EXPECT_TRUE(gpu_holds(local.bytes(), round));
            }
            peer.session.meet(wire);
        });
        EXPECT_EQ(take_counters().at("gpu_to_gpu_bytes"), (2 * rounds - first_with_window) * size);
    }
}

TEST_F(OtherMappings, ApplicationsHandleInAnotherContextCostsOneWarningAndNoWait)
{
    const auto owner = [](const Wire& wire) {
        const UcpGpuPeer peer(wire);
        const GpuBuffer buffer(size);
        wire.send_value(ipc_handle_of(on_device(buffer.bytes())));
        send_messages(peer, buffer);
        peer.session.meet(wire);
    };
    run_pair(owner, [](const Wire& wire) {
        const UcpGpuPeer peer(wire);
        create_context();
        open_ipc_handle(wire.receive_value<CUipcMemHandle>());
        must(cuCtxPopCurrent(nullptr));
        receive_messages(peer);
        expect_one_warning_and_few_opens("in another context");
        peer.session.meet(wire);
    });
}

TEST_F(OtherMappings, ApplicationsHandleToFreedMemoryCostsOneWarningUntilItIsClosed)
{
    const auto owner = [](const Wire& wire) {
        const UcpGpuPeer peer(wire);
        {
            const GpuBuffer first(size);
            wire.send_value(ipc_handle_of(on_device(first.bytes())));
            send_messages(peer, first);
        }
        for (int round = 0; round < 2; ++round) {
            send_messages(peer, GpuBuffer(size));
            peer.session.meet(wire);
        }
    };
    run_pair(owner, [](const Wire& wire) {
        const UcpGpuPeer peer(wire);
        const CUdeviceptr own = open_ipc_handle(wire.receive_value<CUipcMemHandle>());
        receive_messages(peer);
        receive_messages(peer);
        expect_one_warning_and_few_opens("still has the allocation open that lay there before");
        must(cuIpcCloseMemHandle(own));
        peer.session.meet(wire);
        receive_messages(peer);
        peer.session.meet(wire);
    });
    EXPECT_GE(take_counters().at("gpu_to_gpu_bytes"), 2 * messages * MiB);
}

TEST_F(OtherMappings, PointerToFreedMemorySendsItsSuccessorThroughTheHostUntilItIsReleased)
{
    const auto owner = [](const Wire& wire) {
        const GpuPeer peer(wire);
        for (const std::uint64_t seed : {1, 2}) {
            const Exposed exposed(peer, wire, size, seed);
            wire.wait();
        }
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        std::optional<UctRemote> old(std::in_place, peer.session, peer.ep, Offer::receive(wire));
        std::byte* pointer = nullptr;
        must(old->pointer(0, &pointer));
        wire.signal();
        const UctRemote remote = peer.receive_window(wire);
        EXPECT_TRUE(remote_holds(peer.session, remote, size, 2));
        EXPECT_TRUE(logged_once("is still in use; destroy keys") || !on_fake_driver());
        old.reset();
        spin_until([] { return spy::closes() == 1; });
        close_deferred();
        EXPECT_TRUE(remote_holds(peer.session, remote, size, 2));
        wire.signal();
    });
    const CounterValues sums = take_counters();
    EXPECT_GE(sums.at("cuda_get_bytes"), size);
    EXPECT_EQ(sums.at("cuda_get_bytes") + sums.at("cuda_staged_bytes"), 2 * size);
}

TEST_F(OtherMappings, OneMappingInTheWayOfTwoAllocationsIsWaitedForOnlyOnce)
{
    const auto owner = [](const Wire& wire) {
        const GpuPeer peer(wire);
        {
            const Exposed whole(peer, wire, 2 * size, 0);
            wire.wait();
        }
        const Exposed first(peer, wire, size, 1);
        const Exposed second(peer, wire, size, 2);
        wire.wait();
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        UctRemote old = peer.receive_window(wire);
        std::byte* pointer = nullptr;
        must(old.pointer(0, &pointer));
        wire.signal();
        const UctRemote first = peer.receive_window(wire);
        const UctRemote second = peer.receive_window(wire);
        for (int round = 0; round < 4; ++round) {
            EXPECT_TRUE(remote_holds(peer.session, first, KiB, 1));
            EXPECT_TRUE(remote_holds(peer.session, second, KiB, 2));
        }
        EXPECT_TRUE(logged_once("is still in use; destroy keys") || !on_fake_driver());
        EXPECT_LE(spy::open_attempts(), 3);
        wire.signal();
    });
}

class NoPeerAccess : public FakeGpuTest {
protected:
    static void take_gpu(const char* index)
    {
        set_variable("CUDA_VISIBLE_DEVICES", index);
        set_variable("FAKE_CUDA_PEER_ACCESS", "0");
    }
};

TEST_F(NoPeerAccess, IsFoundOutOnceHoweverManyAllocationsAreSent)
{
    constexpr std::uint64_t rounds = 10;
    for (const GpuMemory kind : {GpuMemory::legacy, GpuMemory::virtual_by_file}) {
        if (kind != GpuMemory::legacy && !ucp_knows_virtual_memory) {
            continue;
        }
        const auto owner = [&](const Wire& wire) {
            take_gpu("0");
            const UcpGpuPeer peer(wire);
            for (std::uint64_t round = 0; round < rounds; ++round) {
                const GpuBuffer buffer(MiB, kind);
                gpu_fill(buffer.bytes(), round);
                peer.session.send(peer.ep, buffer.bytes());
            }
            peer.session.meet(wire);
            EXPECT_LE(FAKE(calls)("cuIpcOpenMemHandle"), 1);
            EXPECT_LE(take_logs().size(), 1);  // It is offered the receiver's memory in turn.
        };
        run_pair(owner, [&](const Wire& wire) {
            take_gpu("1");
            const UcpGpuPeer peer(wire);
            const GpuBuffer local(MiB);
            for (std::uint64_t round = 0; round < rounds; ++round) {
                peer.session.receive(local.bytes());
                EXPECT_TRUE(gpu_holds(local.bytes(), round));
            }
            EXPECT_EQ(FAKE(calls)(kind == GpuMemory::legacy ? "cuIpcOpenMemHandle"
                                                            : "cuMemImportFromShareableHandle"),
                      1);
            EXPECT_TRUE(logged_once("peer access"));
            peer.session.meet(wire);
        });
    }
}

TEST_F(NoPeerAccess, ToOneGpuOfAnOwnerLeavesItsOtherGpuInReach)
{
    const auto owner = [](const Wire& wire) {
        const GpuPeer peer(wire);
        const Exposed near(peer, wire, MiB, 1);
        const Gpu second(1);
        const Exposed far(peer, wire, MiB, 2);
        wire.wait();
    };
    run_pair(owner, [](const Wire& wire) {
        take_gpu("0");
        const GpuPeer peer(wire);
        const Offer near = Offer::receive(wire);
        uct_rkey_bundle_t key{};
        EXPECT_EQ(uct_rkey_unpack(peer.session.component, Offer::receive(wire).key.data(), &key),
                  UCS_ERR_UNREACHABLE);
        EXPECT_TRUE(logged_once("peer access"));
        EXPECT_TRUE(remote_holds(peer.session, {peer.session, peer.ep, near}, MiB, 1));
        wire.signal();
    });
}

// With the cache off nothing is opened until the transfer, when no other transport can take over.
TEST_F(NoPeerAccess, FoundOutTooLateForUcpSendsTheBytesThroughTheHost)
{
    static constexpr std::size_t size = 3 * MiB + 5;
    const auto owner = [](const Wire& wire) {
        take_gpu("0");
        const GpuPeer peer(wire);
        const Exposed exposed(peer, wire, size, 1);
        wire.wait();
        EXPECT_TRUE(gpu_holds(exposed.buffer.bytes(), 2));
    };
    run_pair(owner, [](const Wire& wire) {
        take_gpu("1");
        set_variable("UCX_ZIPC_CUDA_CACHE", "n");
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        EXPECT_TRUE(remote_holds(peer.session, remote, size, 1));
        const GpuBuffer local(size);
        gpu_fill(local.bytes(), 2);
        must(remote.put(local.bytes(), 0, Layout::iov));
        EXPECT_TRUE(logged_once("transfers go through host memory"));
        EXPECT_EQ(FAKE(calls)("cuIpcOpenMemHandle"), 1);
        wire.signal();
    });
    EXPECT_EQ(take_counters().at("cuda_staged_bytes"), 2 * size);
}

TEST_F(FakeGpuTest, RefusalThatMayPassIsTriedAgainLessAndLessOften)
{
    run_pair(exposing(MiB, 1), [](const Wire& wire) {
        const GpuPeer peer(wire);
        const Offer offer = Offer::receive(wire);
        uct_rkey_bundle_t key{};
        const auto unpack = [&] {
            return uct_rkey_unpack(peer.session.component, offer.key.data(), &key);
        };
        for (int message = 0; message < 1000; ++message) {
            FAKE(fail)("cuIpcOpenMemHandle", 1, CUDA_ERROR_UNKNOWN);
            EXPECT_EQ(unpack(), UCS_ERR_UNREACHABLE);
        }
        EXPECT_LT(FAKE(calls)("cuIpcOpenMemHandle"), 10);
        EXPECT_TRUE(logged_once("CUDA_ERROR_UNKNOWN"));
        FAKE(fail)(nullptr, 0, CUDA_SUCCESS);
        spin_until([&] { return unpack() == UCS_OK; });
        must(uct_rkey_release(peer.session.component, &key));
        wire.signal();
    });
}

}  // namespace
}  // namespace zipc::test
