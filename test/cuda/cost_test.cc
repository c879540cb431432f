// What zipc_cuda costs a job that does not use it, or is idle; and its limits and estimates.

#include "cuda/gpu_test.h"
#include "cuda/runtime/config.h"
#include "support/logs.h"
#include "support/uct_v2.h"

#include <ucs/config/global_opts.h>

#include <fstream>
#include <thread>

namespace zipc::test {
namespace {

using GpuCost = FakeGpuTest;
using namespace std::chrono_literals;

TEST_F(GpuCost, JobThatDidNotAskForCudaDoesNotHaveItInitialised)
{
    for (const char* transports : {"all", "zipc,self", "^zipc,zipc_cuda"}) {
        run_alone([&] {
            set_variable("UCX_TLS", transports);
            must(ucs_global_opts_set_value("MODULES", "^cuda"));
            const UcpSession session;
            EXPECT_EQ(FAKE(calls)("cuInit"), 0) << transports;
            // Older releases warn of a transport that is left out and is not there anyway.
            if (!ZIPC_SINCE(22)) {
                allow_warning("'zipc_cuda' is not available");
            }
        });
    }
}

TEST_F(GpuCost, BesideUcxsOwnCudaModuleOnlyThatOneInitialisesIt)
{
    std::vector<std::uint64_t> calls;
    for (const char* modules : {"^zipc", "all"}) {
        run_alone([&] {
            ::unsetenv("UCX_ZIPC_REPORT");
            ::unsetenv("UCX_ZIPC_CORE_DISTANCE");
            set_variable("UCX_TLS", "^zipc,zipc_cuda");
            must(ucs_global_opts_set_value("MODULES", modules));
            const UcpSession session;
            std::ofstream(scratch() / "calls") << FAKE(calls)("cuInit");
        });
        calls.push_back(std::stoul(read_file(scratch() / "calls")));
    }
    EXPECT_EQ(calls[0], calls[1]);
}

TEST_F(GpuCost, WithoutUcxsCudaModuleItIsListedOnceNamedOrOnceCudaIsInitialised)
{
    const auto domains = [] {
        uct_component_attr_t attributes{};
        attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
        must(uct_component_query(find_component("zipc_cuda"), &attributes));
        return attributes.md_resource_count;
    };
    for (const bool names_it : {false, true}) {
        run_alone([&] {
            ::unsetenv("UCX_TLS");
            must(ucs_global_opts_set_value("MODULES", "^cuda"));
            EXPECT_EQ(domains(), 0);
            names_it ? set_variable("UCX_TLS", "self,zipc_cuda") : must(cuInit(0));
            EXPECT_EQ(domains(), 1);
        });
    }
}

class IdleOwner : public FakeGpuTest, public testing::WithParamInterface<bool> {
protected:
    static void choose_hooks() { ucm_global_opts.cuda_hook_modes *= GetParam() ? 1 : 0; }
};
INSTANTIATE_TEST_SUITE_P(, IdleOwner, testing::Bool(),
                         [](const auto& info) { return info.param ? "hooked" : "unhooked"; });

TEST_P(IdleOwner, MakesUnderAHundredCallsASecondAndItsStaleKeysAreStillRefused)
{
    constexpr std::size_t count = 2000;
    const auto owner = [&](const Wire& wire) {
        choose_hooks();
        GpuPeer peer(wire);
        const GpuBuffer segment(count * GpuBuffer::piece_size, GpuMemory::virtual_by_file);
        static_cast<void>(UctWindow(peer.session, segment.bytes()).offer());
        std::list<GpuBuffer> small;
        for (std::size_t index = 0; index < count / 10; ++index) {
            static_cast<void>(UctWindow(peer.session, small.emplace_back(MiB).bytes()).offer());
        }
        const UctWindow last_piece(peer.session,
                                   segment.slice((count - 1) * GpuBuffer::piece_size, 8));
        last_piece.offer().send(wire);
        Exposed plain(peer, wire, MiB, 1);
        wire.wait();

        const auto start = std::chrono::steady_clock::now();
        const std::uint64_t before = FAKE(calls)(nullptr);
        std::this_thread::sleep_for(500ms);
        const auto calls = static_cast<double>(FAKE(calls)(nullptr) - before);
        const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        EXPECT_LT(calls / time.count(), 100);
        std::printf("idle: %.0f driver calls a second\n", calls / time.count());

        segment.unmap_piece(count - 1);
        peer.gpu.reset();
        plain.buffer.abandon();
        for (GpuBuffer& buffer : small) {
            buffer.abandon();
        }
        wire.meet();
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        const UctRemote unmapped = peer.receive_window(wire);
        const UctRemote reset = peer.receive_window(wire);
        EXPECT_TRUE(remote_holds(peer.session, reset, MiB, 1));
        wire.meet();
        std::this_thread::sleep_for(25ms);  // Without a hook, a key is trusted for 20 ms.
        const GpuBuffer local(8);
        GpuTransfers transfers(peer.session, local.bytes());
        EXPECT_EQ(transfers.get(unmapped, local.bytes()), UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(logged_once("stale"));
        spin_until([&] { return !remote_holds(peer.session, reset, MiB, 1); });
        EXPECT_TRUE(logged_once("stale"));
        wire.signal();
    });
}

class WithinOneProcess : public FakeGpuTest {
protected:
    using Place = std::optional<GpuMemory>;  // Empty for host memory.
    static constexpr std::size_t size = 8 * MiB;

    struct Buffer {
        explicit Buffer(Place place)
            : bytes(place ? gpu.emplace(size, *place).bytes() : all_of(host))
        {
        }

        Blob host = Blob(size);
        std::optional<GpuBuffer> gpu;
        Bytes bytes;
    };

    // Sends a message from each place to each other one, and gives the GPU memory that this took.
    static std::size_t send_between(const UcpSession& sender, const UcpSession& receiver,
                                    const std::vector<Place>& places)
    {
        ucp_ep_h ep = sender.connect(receiver.address());
        const auto send = [&](Bytes from, Bytes to) {
            const ucp_request_param_t plain{};
            ucs_status_ptr_t sending = ucp_tag_send_nbx(ep, from.data, from.size, 0, &plain);
            ucs_status_ptr_t receiving =
                ucp_tag_recv_nbx(receiver.worker, to.data, to.size, 0, 0, &plain);
            for (ucs_status_ptr_t request : {sending, receiving}) {
                spin_until([&] {
                    ucp_worker_progress(sender.worker);
                    ucp_worker_progress(receiver.worker);
                    return !UCS_PTR_IS_PTR(request) ||
                           ucp_request_check_status(request) != UCS_INPROGRESS;
                });
                must(sender.finish(request));
            }
        };
        // UCX knows the fake's managed memory only if it saw it allocated, from its first message
        // on.
        Blob first(1);
        send(all_of(first), all_of(first));
        const std::size_t before = free_gpu_memory();
        std::uint64_t seed = 0;
        for (const Place& from : places) {
            for (const Place& to : places) {
                const Buffer source(from);
                const Buffer target(to);
                from ? gpu_fill(source.bytes, ++seed) : fill(source.bytes, ++seed);
                send(source.bytes, target.bytes);
                EXPECT_TRUE(to ? gpu_holds(target.bytes, seed) : holds(target.bytes, seed)) << seed;
            }
        }
        take_logs();  // Of managed memory.
        return before - free_gpu_memory();
    }
};

TEST_F(WithinOneProcess, MessagesTakeNoGpuMemoryForFragmentsJustAsOnStock)
{
    for (const char* transports : {"^zipc,zipc_cuda", "all", without_cuda_ipc}) {
        run_alone([&] {
            set_variable("UCX_TLS", transports);
            const Gpu gpu;
            const UcpSession first;
            const UcpSession second;
            const std::vector<Place> places{GpuMemory::legacy, GpuMemory::managed, std::nullopt};
            EXPECT_LT(send_between(first, second, places), 8 * MiB) << transports;
            EXPECT_LT(send_between(first, first, places), 8 * MiB) << transports;
        });
    }
}

#if ZIPC_SINCE(16)
TEST_F(WithinOneProcess, MessagesAndGetsGoThroughZipcCudaIfThatIsAskedFor)
{
    run_alone([] {
        set_variable("UCX_ZIPC_CUDA_SAME_PROCESS", "y");
        const Gpu gpu;
        const UcpSession first;
        const UcpSession second;
        send_between(first, second, {GpuMemory::legacy});
        const GpuBuffer source(size);
        const GpuBuffer target(size);
        gpu_fill(source.bytes(), 1);
        const UcpWindow window(second, source.bytes());
        must(UcpRemote(first, first.connect(second.address()), window.offer()).get(target.bytes()));
        EXPECT_TRUE(gpu_holds(target.bytes(), 1));
    });
    EXPECT_EQ(take_counters().at("gpu_to_gpu_bytes"), 2 * size);
}
#endif

TEST_F(GpuCost, MessagesBetweenManagedAndGpuMemoryTakeNoMoreGpuMemoryThanOnStock)
{
    const auto bytes_taken = [this](const char* transports, GpuMemory from, GpuMemory to) {
        const auto either = [&](const Wire& wire, bool sends) {
            set_variable("UCX_TLS", transports);
            const UcpGpuPeer peer(wire);
            Blob first(1);
            sends ? peer.session.send(peer.ep, all_of(first)) : peer.session.receive(all_of(first));
            const GpuBuffer buffer(8 * MiB, sends ? from : to);
            gpu_fill(buffer.bytes(), sends ? 1 : 2);
            peer.session.meet(wire);
            const std::size_t before = free_gpu_memory();
            peer.session.meet(wire);
            sends ? peer.session.send(peer.ep, buffer.bytes())
                  : peer.session.receive(buffer.bytes());
            EXPECT_TRUE(gpu_holds(buffer.bytes(), 1));
            peer.session.meet(wire);
            std::ofstream(scratch() / (sends ? "unused" : "taken")) << before - free_gpu_memory();
            peer.session.meet(wire);
            take_logs();
        };
        run_pair([&](const Wire& wire) { either(wire, true); },
                 [&](const Wire& wire) { either(wire, false); });
        return std::stoul(read_file(scratch() / "taken"));
    };
    using Kinds = std::pair<GpuMemory, GpuMemory>;
    for (const auto& [from, to] : {Kinds{GpuMemory::legacy, GpuMemory::managed},
                                   Kinds{GpuMemory::managed, GpuMemory::legacy}}) {
        EXPECT_LE(bytes_taken("all", from, to), bytes_taken("^zipc,zipc_cuda", from, to) + 4 * MiB)
            << name_of(from) << " to " << name_of(to);
    }
}

using GpuLimits = FakeGpuTest;

TEST_F(GpuLimits, CacheHoldsManyThousandsOfSegmentsAndTerabytes)
{
    constexpr std::size_t count = 4200;
    const auto owner = [&](const Wire& wire) {
        const GpuPeer peer(wire);
        const GpuBuffer segment(count * GpuBuffer::piece_size, GpuMemory::virtual_by_file);
        std::list<UctWindow> windows;
        for (std::size_t index = 0; index < count; ++index) {
            windows.emplace_back(peer.session, segment.slice(index * GpuBuffer::piece_size, 8))
                .offer()
                .send(wire);
        }
        wire.wait();
    };
    run_pair(owner, [&](const Wire& wire) {
        const GpuPeer peer(wire);
        for (std::size_t index = 0; index < count; ++index) {
            static_cast<void>(peer.receive_window(wire));
        }
        wire.signal();
    });
    const CounterValues sums = take_counters();
    EXPECT_EQ(sums.at("cache_misses"), count);
    EXPECT_EQ(sums.at("cache_evictions"), 0);
    // The fake has too few addresses to show this one.
    EXPECT_GT(cuda::Config::automatic_cache_limits.bytes, std::size_t{72} * 288 * KiB * MiB);
}

TEST_F(GpuLimits, BandwidthFollowsTheLinksOrTheSetting)
{
    using Variables = std::map<std::string, std::string>;
    const auto expect = [this](const Variables& variables, double for_transfers, double for_lanes) {
        run_alone([&] {
            for (const auto& [name, value] : variables) {
                set_variable(name, value);
            }
            const UctSession session("zipc_cuda");
            using Field = abi::PerfAttr::Field;
            abi::PerfAttr attributes{};
            attributes.field_mask = UCS_BIT(raw(Field::operation)) | UCS_BIT(raw(Field::bandwidth));
            attributes.operation = abi::Operation::get_zcopy;
            must(abi::uct_iface_estimate_perf(session.iface, &attributes));
            EXPECT_NEAR(attributes.bandwidth.dedicated, for_transfers, for_transfers / 10);
            EXPECT_NEAR(session.attributes.bandwidth.dedicated, for_lanes, for_lanes / 10);
        });
    };
    expect({}, 450e9, 450e9);
    expect({{"FAKE_CUDA_NVLINKS", "4"}}, 100e9, 100e9);
    expect({{"FAKE_CUDA_NVLINKS", "0"}}, 25e9, 64e9);
    expect({{"FAKE_CUDA_NVLINKS", "0"}, {"FAKE_CUDA_DEVICES", "1"}}, 450e9, 450e9);
    expect({{"UCX_ZIPC_CUDA_BW", "12GBps"}}, 12e9, 12e9);
    expect({{"UCX_ZIPC_CUDA_BW", "200Gb/s"}}, 25e9, 25e9);
    run_alone([] {
        set_variable("UCX_ZIPC_CUDA_BW", "0GBps");
        uct_md_h md = nullptr;
        EXPECT_EQ(open_domain(find_component("zipc_cuda"), &md), UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(logged_once("UCX_ZIPC_CUDA_BW"));
    });
}

TEST_F(GpuLimits, WithNoNvlinkItStillKeepsItsLaneBesideCudaIpc)
{
    if (!outscores_cuda_ipc) {
        GTEST_SKIP() << loses_to_cuda_ipc;
    }
    const auto either = [](const Wire& wire, bool sends) {
        ::unsetenv("UCX_TLS");
        set_variable("FAKE_CUDA_NVLINKS", "0");
        const UcpGpuPeer peer(wire);
        const GpuBuffer buffer(8 * MiB);
        gpu_fill(buffer.bytes(), sends ? 1 : 2);
        sends ? peer.session.send(peer.ep, buffer.bytes()) : peer.session.receive(buffer.bytes());
        EXPECT_TRUE(gpu_holds(buffer.bytes(), 1));
        peer.session.meet(wire);
    };
    run_pair([&](const Wire& wire) { either(wire, true); },
             [&](const Wire& wire) { either(wire, false); });
    EXPECT_EQ(take_counters().at("gpu_to_gpu_bytes"), 8 * MiB);
}

}  // namespace
}  // namespace zipc::test
