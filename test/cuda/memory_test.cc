// Every kind of GPU memory, byte for byte, and how it comes back.

#include "cuda/gpu_test.h"
#include "support/namespaces.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <numeric>

namespace zipc::test {
namespace {

constexpr std::array<std::size_t, 7> sizes{1, 8, 64, 16 * KiB, 512 * KiB + 3, 2 * MiB + 1, 9 * MiB};
constexpr std::size_t odd_offset = 3 * MiB / 2 + 77;

class GpuBytes : public GpuTest {
protected:
    // Each window is a part of one large block, all of which is checked after each transfer.
    static void own(const Wire& wire, GpuMemory kind, const char* transport)
    {
        const GpuPeer peer(wire, 0, transport);
        const GpuBuffer block(11 * MiB, kind);
        Blob expected = pattern(block.bytes().size, 0);
        for (const std::size_t size : sizes) {
            fill(all_of(expected).slice(odd_offset, size), size);
            upload(block.bytes(), expected);
            const UctWindow window(peer.session, block.slice(odd_offset, size));
            window.offer().send(wire);
            wire.wait();
            fill(all_of(expected).slice(odd_offset, size), ~size);
            EXPECT_TRUE(download(block.bytes()) == expected) << size;
        }
        wire.wait();
    }

    static void initiate(const Wire& wire, GpuMemory kind, const char* transport)
    {
        const GpuPeer peer(wire, 0, transport);
        const GpuBuffer block(10 * MiB, kind);
        Blob expected = pattern(block.bytes().size, 1);
        upload(block.bytes(), expected);
        GpuTransfers transfers(peer.session, block.bytes());
        for (const std::size_t size : sizes) {
            const UctRemote remote = peer.receive_window(wire);
            const Bytes local = block.slice(13, size);
            EXPECT_EQ(transfers.get(remote, local), UCS_INPROGRESS);
            must(transfers.finish());
            fill(all_of(expected).slice(13, size), size);
            EXPECT_TRUE(download(block.bytes()) == expected) << size;

            gpu_fill(local, ~size);
            EXPECT_EQ(transfers.put(remote, local), UCS_INPROGRESS);
            must(transfers.finish());
            wire.signal();
        }
    }

    void check(GpuMemory kind, const std::string& transport) const
    {
        run_pair([&](const Wire& wire) { own(wire, kind, transport.c_str()); },
                 [&](const Wire& wire) {
                     set_variable("UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on");
                     initiate(wire, kind, transport.c_str());
                     wire.signal();
                     if (transport == "zipc_cuda") {
                         const auto total =
                             std::accumulate(sizes.begin(), sizes.end(), std::size_t{0});
                         EXPECT_EQ(counters().at("cuda_put_bytes"), total);
                         EXPECT_EQ(counters().at("cuda_get_bytes"), total);
                     }
                 });
    }
};

std::string kind_name(const testing::TestParamInfo<GpuMemory>& info)
{
    return name_of(info.param);
}

class GpuKind : public GpuBytes, public testing::WithParamInterface<GpuMemory> {
    void SetUp() override
    {
        if (!is_possible([] {
                const Gpu gpu;
                const GpuBuffer buffer(MiB, GetParam());
            })) {
            GTEST_SKIP() << "the driver cannot allocate this kind of memory";
        }
    }
};

using Shareable = GpuKind;
INSTANTIATE_TEST_SUITE_P(, Shareable,
                         testing::Values(GpuMemory::legacy, GpuMemory::virtual_by_file,
                                         GpuMemory::virtual_by_fabric, GpuMemory::pool_by_file,
                                         GpuMemory::pool_by_fabric, GpuMemory::virtual_on_host),
                         kind_name);

TEST_P(Shareable, BufferInsideABlockMovesExactlyItsBytes)
{
    check(GetParam(), "zipc_cuda");
}

// The manual compares with this release's.
#if ZIPC_SINCE(22)
TEST_F(GpuBytes, StockCudaIpcPassesTheSameChecks)
{
    check(GpuMemory::legacy, "cuda_ipc");
}
#endif

TEST_P(Shareable, ReusedAddressShowsNewBytesAndTheOldKeyFails)
{
    constexpr std::size_t rounds = 6;
    const auto size_in = [](std::size_t round) { return round * round * 100 * KiB; };
    const auto owner = [&](const Wire& wire) {
        const GpuPeer peer(wire);
        for (std::size_t round = 1; round <= rounds; ++round) {
            const Exposed exposed(peer, wire, size_in(round), round, GetParam());
            wire.wait();
        }
    };
    run_pair(owner, [&](const Wire& wire) {
        const GpuPeer peer(wire);
        std::list<UctRemote> keys;
        for (std::size_t round = 1; round <= rounds; ++round) {
            keys.emplace_back(peer.session, peer.ep, Offer::receive(wire));
            EXPECT_TRUE(remote_holds(peer.session, keys.back(), size_in(round), round));
            if (round > 1) {
                EXPECT_FALSE(remote_holds(peer.session, keys.front(), 8, 1));
            }
            spin_until([] { return spy::live_imports() == 1; });
            wire.signal();
        }
        EXPECT_TRUE(logged_once("stale"));
    });
}

TEST_P(Shareable, MappingClosesWhenItsOwnerFreesOrDiesThoughProgressIsNeverCalled)
{
    for (const bool crashes : {false, true}) {
        const auto owner = [&](const Wire& wire) {
            const GpuPeer peer(wire);
            {
                const Exposed exposed(peer, wire, 4 * MiB, 1, GetParam());
                wire.wait();
                if (crashes) {
                    crash();
                }
            }
            wire.wait_for_exit();
        };
        run_pair(owner, [&](const Wire& wire) {
            const GpuPeer peer(wire);
            const Offer offer = Offer::receive(wire);
            const UctRemote remote(peer.session, peer.ep, offer);
            const CachedMapping mapping(peer, offer);
            EXPECT_TRUE(remote_holds(peer.session, remote, 4 * MiB, 1));
            EXPECT_TRUE(mapping.is_open());
            const auto start = std::chrono::steady_clock::now();
            wire.signal();
            spin_until([&] { return !mapping.is_open(); });
            if (!on_fake_driver()) {
                const std::chrono::duration<double, std::milli> time =
                    std::chrono::steady_clock::now() - start;
                std::printf("closed %.1f ms after the %s\n", time.count(),
                            crashes ? "crash" : "free");
            }
        });
    }
}

class Unshareable : public GpuKind {};
INSTANTIATE_TEST_SUITE_P(, Unshareable,
                         testing::Values(GpuMemory::managed, GpuMemory::default_pool,
                                         GpuMemory::virtual_with_no_handle),
                         kind_name);

TEST_P(Unshareable, KeyIsUnreachableAndOneWarningNamesTheKindAndTheRemedy)
{
    const std::map<GpuMemory, std::string> warnings{
        {GpuMemory::managed, "managed memory; allocate it with cudaMalloc"},
        {GpuMemory::default_pool, "default pool"},
        {GpuMemory::virtual_with_no_handle, "no handle type; set requestedHandleTypes"}};
    run_alone([&] {
        const Gpu gpu;
        const UctSession session("zipc_cuda");
        for (int round = 0; round < 3; ++round) {
            const GpuBuffer buffer(MiB, GetParam());
            uct_rkey_bundle_t key{};
            EXPECT_EQ(uct_rkey_unpack(session.component,
                                      UctWindow(session, buffer.bytes()).offer().key.data(), &key),
                      UCS_ERR_UNREACHABLE);
        }
        EXPECT_TRUE(logged_once(warnings.at(GetParam())));
    });
}

TEST_F(GpuTest, SmallBuffersThatShareABlockStayApart)
{
    static constexpr std::size_t count = 20;
    const auto owner = [](const Wire& wire) {
        const GpuPeer peer(wire);
        std::list<Exposed> buffers;
        for (std::size_t seed = 0; seed < count; ++seed) {
            buffers.emplace_back(peer, wire, 100 + seed, seed);
        }
        wire.wait();
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        for (std::size_t seed = 0; seed < count; ++seed) {
            EXPECT_TRUE(remote_holds(peer.session, peer.receive_window(wire), 100 + seed, seed));
        }
        wire.signal();
    });
}

TEST_F(GpuTest, ExpandableSegmentOfThousandsOfPiecesFitsInFewDescriptors)
{
    static constexpr std::size_t pieces = 2100;
    static constexpr std::array<std::size_t, 5> seams{1, 32, 33, 1025, pieces - 1};
    const auto around = [](std::size_t seam) { return seam * GpuBuffer::piece_size - 500; };
    const rlimit few{256, 256};
    const auto owner = [&](const Wire& wire) {
        ::setrlimit(RLIMIT_NOFILE, &few);
        const GpuPeer peer(wire);
        const GpuBuffer segment(pieces * GpuBuffer::piece_size, GpuMemory::virtual_by_file);
        for (const std::size_t seam : seams) {
            gpu_fill(segment.slice(around(seam), 1000), seam);
        }
        const UctWindow window(peer.session, segment.bytes());
        window.offer().send(wire);
        wire.wait();
    };
    run_pair(owner, [&](const Wire& wire) {
        ::setrlimit(RLIMIT_NOFILE, &few);
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(1000);
        GpuTransfers transfers(peer.session, local.bytes());
        for (const std::size_t seam : seams) {
            EXPECT_EQ(transfers.get(remote, local.bytes(), around(seam)), UCS_INPROGRESS);
            must(transfers.finish());
            EXPECT_TRUE(gpu_holds(local.bytes(), seam)) << seam;
        }
        wire.signal();
    });
}

TEST_F(GpuTest, RemappedPieceEndsTheKeysOverItAndNoOthers)
{
    static constexpr std::size_t size = 2 * GpuBuffer::piece_size;
    const auto owner = [](const Wire& wire) {
        const GpuPeer peer(wire);
        const GpuBuffer segment(size, GpuMemory::virtual_by_file);
        gpu_fill(segment.bytes(), 1);
        const UctWindow whole(peer.session, segment.bytes());
        const UctWindow front(peer.session, segment.slice(0, KiB));
        whole.offer().send(wire);
        front.offer().send(wire);
        wire.wait();
        segment.replace_piece(1);
        gpu_fill(segment.bytes(), 2);
        whole.offer().send(wire);
        wire.wait();
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        const UctRemote old = peer.receive_window(wire);
        const UctRemote front = peer.receive_window(wire);
        EXPECT_TRUE(remote_holds(peer.session, old, size, 1));
        wire.signal();
        EXPECT_TRUE(remote_holds(peer.session, peer.receive_window(wire), size, 2));
        EXPECT_TRUE(remote_holds(peer.session, front, KiB, 2));
        EXPECT_FALSE(remote_holds(peer.session, old, size, 2));
        EXPECT_TRUE(logged_once("stale"));
        wire.signal();
    });
}

TEST_F(GpuTest, EmptyWindowsAndTransfersTouchNothing)
{
    run_alone([] {
        const Gpu gpu;
        UctSession session("zipc_cuda");
        uct_ep_h ep = session.connect(session.address());
        const GpuBuffer local(8);
        for (std::byte* base : {static_cast<std::byte*>(nullptr), local.bytes().data}) {
            const EmptyWindow window(session, base);
            const UctRemote remote(session, ep, window.offer());
            EXPECT_EQ(remote.put({}), UCS_OK);
            EXPECT_EQ(remote.get(local.slice(0, 0), 5), UCS_OK);
            EXPECT_EQ(remote.put(local.slice(0, 1)), UCS_ERR_INVALID_ADDR);
            EXPECT_TRUE(logged_once("out of bounds"));
        }
        EXPECT_EQ(uct_ep_put_zcopy(ep, nullptr, 0, 0, UCT_INVALID_RKEY, nullptr), UCS_OK);
        EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_OK);
    });
}

TEST_F(GpuTest, PointerIsADeviceAddressInThePeersMemory)
{
    run_pair(exposing(MiB, 1), [](const Wire& wire) {
        const GpuPeer peer(wire);
        {
            UctRemote remote = peer.receive_window(wire);
            std::byte* pointer = nullptr;
            must(remote.pointer(0, &pointer));
            EXPECT_TRUE(gpu_holds({pointer, MiB}, 1));
            EXPECT_EQ(remote.pointer(MiB, &pointer), UCS_ERR_INVALID_ADDR);
        }
        wire.signal();
    });
}

TEST_F(GpuTest, VirtualMemoryCrossesPidNamespaces)
{
    if (!has_namespaces()) {
        GTEST_SKIP() << no_namespaces;
    }
    const auto owner = [](const Wire& wire) {
        run_in_namespaces(CLONE_NEWPID,
                          [&] { exposing(5 * MiB, 1, GpuMemory::virtual_by_file)(wire); });
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        EXPECT_TRUE(remote_holds(peer.session, peer.receive_window(wire), 5 * MiB, 1));
        wire.signal();
    });
}

}  // namespace
}  // namespace zipc::test
