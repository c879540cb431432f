// Order, batches, splitting and wakeup, under each switch; and what they cost in driver calls.

#include "cuda/gpu_test.h"
#include "support/uct_v2.h"

#include <random>
#include <thread>

namespace zipc::test {
namespace {

struct Switches {
    const char* name;
    std::vector<std::pair<const char*, const char*>> variables;
    const char* expected_call;  // Shows that the switch has taken effect.
};

class Switched : public GpuTest, public testing::WithParamInterface<Switches> {
protected:
    void SetUp() override
    {
        if (GetParam().name == std::string_view("kernel") && !has_gather_kernel()) {
            GTEST_SKIP() << "needs a build with nvcc";
        }
    }

    static void apply()
    {
        for (const auto& [name, value] : GetParam().variables) {
            set_variable(name, value);
        }
    }
};

constexpr std::pair<const char*, const char*> batching{"UCX_ZIPC_CUDA_BATCH", "y"};
INSTANTIATE_TEST_SUITE_P(
    , Switched,
    testing::Values(
        Switches{"defaults", {}, "cuMemcpyAsync"},
        Switches{"batch", {batching}, "cuMemcpyBatchAsync"},
        Switches{"batch_on_12_8", {batching, {"FAKE_CUDA_VERSION", "12080"}}, "cuMemcpyBatchAsync"},
        Switches{"batch_on_12_0", {batching, {"FAKE_CUDA_VERSION", "12000"}}, "cuMemcpyAsync"},
        Switches{"kernel", {batching, {"UCX_ZIPC_CUDA_KERNEL", "y"}}, "cuLaunchKernel"},
        Switches{"split",
                 {batching, {"UCX_ZIPC_CUDA_SPLIT", "y"}, {"UCX_ZIPC_CUDA_SPLIT_THRESH", "1m"}},
                 "cuMemcpyBatchAsync"}),
    [](const auto& info) { return info.param.name; });

// Both processes put into each other at once, each against a model of the other's window.
TEST_P(Switched, MixedAndOverlappingWritesBothWaysLandInOrder)
{
    static constexpr std::size_t size = 6 * MiB;
    const auto play = [](const Wire& wire, unsigned seed) {
        apply();
        const GpuPeer peer(wire);
        const Exposed exposed(peer, wire, size, 0);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer source(size);
        const Blob bytes = pattern(size, seed);
        upload(source.bytes(), bytes);
        GpuTransfers transfers(peer.session, source.bytes());
        Blob model = pattern(size, 0);
        std::mt19937 random(seed);
        for (int step = 0; step < 1500; ++step) {
            const unsigned roll = random() % 200;
            const std::size_t length = 1 + random() % (roll == 0  ? 3 * MiB
                                                       : roll < 6 ? 200 * KiB
                                                                  : 3000);
            const std::size_t from = random() % (size - length);
            const std::size_t to = random() % (roll % 2 == 0 ? size - length : 256 * KiB);
            // The parts of a split copy are on other streams, so only a fence orders them.
            const auto fence_if_large = [&] {
                must(length >= MiB ? uct_ep_fence(peer.ep, 0) : UCS_OK);
            };
            fence_if_large();
            ASSERT_EQ(transfers.put(remote, source.slice(from, length), to), UCS_INPROGRESS);
            fence_if_large();
            std::memcpy(&model[to], &bytes[from], length);
        }
        must(transfers.finish());
        const GpuBuffer result(size);
        GpuTransfers reading(peer.session, result.bytes());
        reading.get(remote, result.bytes());
        must(reading.finish());
        EXPECT_TRUE(download(result.bytes()) == model);
        if (on_fake_driver()) {
            EXPECT_GT(FAKE(calls)(GetParam().expected_call), 0);
        }
        wire.meet();
    };
    run_pair([&](const Wire& wire) { play(wire, 1); },
             [&](const Wire& wire) {
                 play(wire, 2);
                 EXPECT_EQ(counters().at("split_copies") > 0,
                           GetParam().name == std::string("split"));
             });
}

TEST_P(Switched, AnyNumberOfEntriesCompletesThoughTheBatchNeverFills)
{
    static constexpr std::size_t stride = 200;
    static constexpr std::size_t size = 1025 * stride;
    run_pair(exposing(size, 1), [](const Wire& wire) {
        apply();
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(size);
        GpuTransfers transfers(peer.session, local.bytes());
        const Blob theirs = pattern(size, 1);
        for (const std::size_t entries : {1, 31, 32, 33, 64, 65, 168, 169, 1023, 1024, 1025}) {
            // Some pieces fill their stride, and so merge with the next.
            Blob expected = pattern(size, entries + 1);
            upload(local.bytes(), expected);
            for (std::size_t at = 0; at < entries * stride; at += stride) {
                const std::size_t length = stride - at / stride % 3;
                transfers.get(remote, local.slice(at, length), at);
                std::memcpy(&expected[at], &theirs[at], length);
            }
            must(transfers.finish());
            EXPECT_TRUE(download(local.bytes()) == expected) << entries;
        }
        wire.signal();
    });
}

TEST_P(Switched, SeveralIovsAndScatteredPuts)
{
    run_pair(exposing(64 * KiB, 1), [](const Wire& wire) {
        apply();
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(64 * KiB);
        const auto flush = [&] {
            peer.session.progress_until(
                [&] { return uct_iface_flush(peer.session.iface, 0, nullptr) == UCS_OK; });
        };
        EXPECT_EQ(remote.start_get(local.bytes(), 0, Layout::iov), UCS_INPROGRESS);
        flush();
        EXPECT_TRUE(gpu_holds(local.bytes(), 1));
        gpu_fill(local.bytes(), 2);
        EXPECT_EQ(remote.start_put(local.bytes(), 0, Layout::iov), UCS_INPROGRESS);
        flush();
        EXPECT_TRUE(remote_holds(peer.session, remote, 64 * KiB, 2));
#if ZIPC_SINCE(22)
        // Two interleaved combs, which together cover the window.
        gpu_fill(local.bytes(), 3);
        const std::array<void*, 2> buffers{local.bytes().data, local.bytes().data + 100};
        const std::array<std::uint64_t, 2> remotes{remote.address, remote.address + 100};
        const std::array<uct_rkey_t, 2> keys{remote.key.rkey, remote.key.rkey};
        const std::array<std::size_t, 2> lengths{100, KiB - 100};
        const std::array<std::size_t, 2> counts{64, 64};
        const std::array<std::size_t, 2> strides{KiB, KiB};
        EXPECT_EQ(abi::uct_ep_put_sgl_zcopy(peer.ep, buffers.data(), lengths.data(), nullptr,
                                            remotes.data(), keys.data(), counts.data(),
                                            strides.data(), 2, nullptr),
                  UCS_INPROGRESS);
        flush();
        EXPECT_TRUE(remote_holds(peer.session, remote, 64 * KiB, 3));
        if (abi::uct_ep_get_sgl_zcopy != nullptr) {
            gpu_fill(local.bytes(), 4);
            EXPECT_EQ(abi::uct_ep_get_sgl_zcopy(peer.ep, buffers.data(), lengths.data(), nullptr,
                                                remotes.data(), keys.data(), counts.data(),
                                                strides.data(), 2, nullptr),
                      UCS_INPROGRESS);
            flush();
            EXPECT_TRUE(gpu_holds(local.bytes(), 3));
        }
#endif
        wire.signal();
    });
}

TEST_P(Switched, SleeperIsWokenByEachCompletion)
{
    run_pair(exposing(2 * MiB, 1), [](const Wire& wire) {
        apply();
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(2 * MiB);
        GpuTransfers transfers(peer.session, local.bytes());
        for (std::size_t round = 0; round < 200; ++round) {
            transfers.get(remote, local.slice(0, round % 20 == 0 ? 2 * MiB : 8));
            EXPECT_TRUE(peer.session.sleep(std::chrono::seconds(30)));
            peer.session.sleep_until([&] { return transfers.completions.are_all_in(); });
        }
        spin_until([&] {
            return uct_worker_progress(peer.session.worker) == 0 &&
                   !peer.session.sleep(std::chrono::milliseconds(20));
        });
        wire.signal();
    });
}

class FakeSwitched : public FakeGpuTest, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Batch, FakeSwitched, testing::Values("n", "y"));

TEST_P(FakeSwitched, FlushFenceAndPendingReallyWait)
{
    run_pair(exposing(KiB, 1), [](const Wire& wire) {
        set_variable("UCX_ZIPC_CUDA_BATCH", GetParam());
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(KiB);
        for (const bool whole_iface : {false, true}) {
            FAKE(hold)(true);
            EXPECT_EQ(remote.start_get(local.bytes(), 0, Layout::zcopy), UCS_INPROGRESS);
            must(whole_iface ? uct_iface_fence(peer.session.iface, 0) : uct_ep_fence(peer.ep, 0));
            Completions flushed;
            EXPECT_EQ(uct_ep_flush(peer.ep, 0, nullptr), UCS_INPROGRESS);
            EXPECT_EQ(flushed.track(uct_ep_flush(peer.ep, 0, &flushed)), UCS_INPROGRESS);
            EXPECT_EQ(uct_iface_flush(peer.session.iface, 0, nullptr), UCS_INPROGRESS);
            EXPECT_EQ(remote.start_put(local.bytes(), 0, Layout::zcopy), UCS_ERR_NO_RESOURCE);
            uct_pending_req_t request{
                [](uct_pending_req_t* self) { return self->func = nullptr, UCS_OK; }, {}};
            EXPECT_EQ(uct_ep_pending_add(peer.ep, &request, 0), UCS_OK);
            for (int poll = 0; poll < 1000; ++poll) {
                EXPECT_EQ(uct_worker_progress(peer.session.worker), 0);
            }
            EXPECT_FALSE(flushed.are_all_in());

            FAKE(hold)(false);
            peer.session.progress_until([&] { return request.func == nullptr; });
            EXPECT_TRUE(flushed.are_all_in() && gpu_holds(local.bytes(), 1));
            EXPECT_EQ(uct_ep_flush(peer.ep, 0, nullptr), UCS_OK);
        }
        wire.signal();
    });
}

// A put that is queued behind a fence, and a put that comes later, whether queued or not.
TEST_P(FakeSwitched, FenceAmongQueuedRequestsHoldsBackTheLaterOnesOnly)
{
    struct QueuedPut : uct_pending_req_t {
        std::function<ucs_status_t()> post;
        bool is_posted = false;
    };
    for (const bool whole_iface : {false, true}) {
        run_pair(exposing(KiB, 1), [&](const Wire& wire) {
            set_variable("UCX_ZIPC_CUDA_BATCH", GetParam());
            const GpuPeer peer(wire);
            const UctRemote remote = peer.receive_window(wire);
            const GpuBuffer local(KiB);
            const auto put = [&](std::size_t index) {
                return remote.start_put(local.slice(0, 8), 100 * index, Layout::zcopy);
            };
            const auto fence = [&] {
                must(whole_iface ? uct_iface_fence(peer.session.iface, 0)
                                 : uct_ep_fence(peer.ep, 0));
            };
            std::array<QueuedPut, 3> puts;
            const auto queue = [&](std::size_t index) {
                puts[index].post = [&, index] { return put(index); };
                puts[index].func = [](uct_pending_req_t* request) {
                    auto& self = *static_cast<QueuedPut*>(request);
                    self.is_posted = self.post() == UCS_INPROGRESS;
                    return self.is_posted ? UCS_OK : UCS_ERR_NO_RESOURCE;
                };
                EXPECT_EQ(put(index), UCS_ERR_NO_RESOURCE);
                EXPECT_EQ(uct_ep_pending_add(peer.ep, &puts[index], 0), UCS_OK);
            };
            const auto posted_after_draining = [&] {
                must(cuCtxSynchronize());
                for (int poll = 0; poll < 100; ++poll) {
                    uct_worker_progress(peer.session.worker);
                }
                return std::count_if(puts.begin(), puts.end(),
                                     [](const QueuedPut& each) { return each.is_posted; });
            };
            FAKE(hold)(true);
            EXPECT_EQ(put(9), UCS_INPROGRESS);
            fence();
            queue(0);
            queue(1);
            fence();
            queue(2);
            fence();
            EXPECT_EQ(posted_after_draining(), 2);
            EXPECT_EQ(posted_after_draining(), 3);
            EXPECT_EQ(put(3), UCS_ERR_NO_RESOURCE);
            EXPECT_EQ(posted_after_draining(), 3);
            EXPECT_EQ(put(3), UCS_INPROGRESS);
            FAKE(hold)(false);
            must(remote.flush());
            wire.signal();
        });
    }
}

TEST_P(FakeSwitched, DestroyingAnEndpointWaitsForItsCopiesAndCompletesThem)
{
    run_pair(exposing(KiB, 1), [](const Wire& wire) {
        set_variable("UCX_ZIPC_CUDA_BATCH", GetParam());
        GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(KiB);
        GpuTransfers transfers(peer.session, local.bytes());
        FAKE(hold)(true);
        transfers.get(remote, local.bytes());
        peer.session.disconnect(peer.ep);
        EXPECT_TRUE(transfers.completions.are_all_in() && gpu_holds(local.bytes(), 1));
        wire.signal();
    });
}

// The fake's peers cost little; a real GPU would need a context for each.
TEST_F(FakeGpuTest, BatchesToManyPeersAllComplete)
{
    Job job;
    job.spokes = 65;
    job.spoke = [](const Wire& wire, std::size_t index) { exposing(KiB, index)(wire); };
    job.hub = [](const std::vector<Wire>& wires) {
        set_variable(batching.first, batching.second);
        const Gpu gpu;
        UctSession session("zipc_cuda");
        std::list<UctRemote> remotes;
        for (const Wire& wire : wires) {
            uct_ep_h ep = session.pair_up(wire);
            remotes.emplace_back(session, ep, Offer::receive(wire));
        }
        const GpuBuffer local(wires.size() * KiB);
        GpuTransfers transfers(session, local.bytes());
        for (const std::size_t peers : {31, 32, 33, 64, 65}) {
            gpu_fill(local.bytes(), 1000);
            auto remote = remotes.begin();
            for (std::size_t index = 0; index < peers; ++index) {
                transfers.get(*remote++, local.slice(index * KiB, KiB));
            }
            must(transfers.finish());
            for (std::size_t index = 0; index < peers; ++index) {
                EXPECT_TRUE(gpu_holds(local.slice(index * KiB, KiB), index)) << peers;
            }
        }
        for (const Wire& wire : wires) {
            wire.signal();
        }
    };
    run(job);
}

TEST_F(GpuTest, HundredThousandGetsAreRightInBoundedMemoryAndFewCalls)
{
    static constexpr std::size_t piece = 45000;
    static constexpr std::size_t slots = 500;
    static constexpr std::size_t gets = 100000;
    const auto get_all = [](const Wire& wire) {
        set_variable(batching.first, batching.second);
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(slots * piece);
        GpuTransfers transfers(peer.session, local.bytes());
        int most_outstanding = 0;
        for (std::size_t number = 0; number < gets; ++number) {
            const std::size_t at = number * 7 % slots * piece;
            ASSERT_EQ(transfers.get(remote, local.slice(at, piece), at), UCS_INPROGRESS);
            most_outstanding = std::max(most_outstanding, transfers.completions.count);
        }
        must(transfers.finish());
        EXPECT_TRUE(gpu_holds(local.bytes(), 1));
        EXPECT_LT(most_outstanding, 10000);
        if (on_fake_driver()) {
            EXPECT_LT(FAKE(thread_calls)(), gets / 20);
        }
    };
    run_pair(exposing(slots * piece, 1), [&](const Wire& wire) {
        get_all(wire);
        wire.signal();
        EXPECT_EQ(counters().at("cuda_get_bytes"), gets * piece);
        EXPECT_LT(counters().at("cuda_batches"), gets / 100);
    });
}

class DriverCalls : public FakeGpuTest {
protected:
    struct Cost {
        double per_piece;  // From posting to completion.
        std::uint64_t in_idle_progress;
    };

    // Posts `together` scattered puts at a time on a warm key.
    static Cost measure(const Wire& wire, const char* transport, std::size_t together)
    {
        const GpuPeer peer(wire, 0, transport);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(MiB);
        GpuTransfers transfers(peer.session, local.bytes());
        // Polling begins once the copies have run, so that no count depends on timing.
        const auto round = [&] {
            const std::uint64_t before = FAKE(thread_calls)();
            for (std::size_t index = 0; index < together; ++index) {
                transfers.put(remote, local.slice(index * KiB, 8), index * KiB);
            }
            uct_ep_fence(peer.ep, 0);
            must(cuCtxSynchronize());
            must(transfers.finish());
            return FAKE(thread_calls)() - before - 1;
        };
        round();
        constexpr std::size_t rounds = 20;
        std::uint64_t calls = 0;
        for (std::size_t done = 0; done < rounds; ++done) {
            calls += round();
        }
        const std::uint64_t before = FAKE(calls)(nullptr);
        for (int poll = 0; poll < 10000; ++poll) {
            uct_worker_progress(peer.session.worker);
        }
        const Cost cost{static_cast<double>(calls) / static_cast<double>(rounds * together),
                        FAKE(calls)(nullptr) - before};
        std::printf("%s, %zu at a time: %.4f driver calls a put\n", transport, together,
                    cost.per_piece);
        wire.signal();
        return cost;
    }

    void count(const char* transport, std::size_t together,
               const std::function<void(Cost)>& check) const
    {
        const auto owner = [&](const Wire& wire) {
            const GpuPeer peer(wire, 0, transport);
            const Exposed exposed(peer, wire, MiB, 1);
            wire.wait();
        };
        run_pair(owner, [&](const Wire& wire) {
            set_variable(batching.first, together > 1 ? "y" : "n");
            check(measure(wire, transport, together));
        });
    }
};

TEST_F(DriverCalls, LonePutTakesThreeAndIdleProgressNone)
{
    count("zipc_cuda", 1, [](Cost cost) {
        EXPECT_LE(cost.per_piece, 3);
        EXPECT_EQ(cost.in_idle_progress, 0);
    });
}

TEST_F(DriverCalls, BatchTakesUnderATenthForEachPiece)
{
    count("zipc_cuda", 1024, [](Cost cost) { EXPECT_LE(cost.per_piece, 0.1); });
}

#if ZIPC_SINCE(22)
TEST_F(DriverCalls, StockCudaIpcTakesEightOrMoreEitherWay)
{
    count("cuda_ipc", 1, [](Cost cost) { EXPECT_GE(cost.per_piece, 8); });
    count("cuda_ipc", 1024, [](Cost cost) { EXPECT_GE(cost.per_piece, 8); });
}
#endif

}  // namespace
}  // namespace zipc::test
