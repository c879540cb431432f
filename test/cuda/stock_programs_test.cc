// UCP and ucx_perftest on GPU memory, beside stock cuda_copy.

#include "cuda/gpu_test.h"
#include "support/logs.h"
#include "support/shell.h"

namespace zipc::test {
namespace {

bool ucp_can_send(GpuMemory kind)
{
    return ucp_knows_virtual_memory ||
           (kind != GpuMemory::virtual_by_file && kind != GpuMemory::virtual_with_no_handle);
}

class GpuUcp : public GpuTest, public testing::WithParamInterface<ucp_err_handling_mode_t> {
protected:
    struct Peer {
        explicit Peer(const Wire& wire)
            : ep((session.error_mode = GetParam(), session.pair_up(wire)))
        {
        }

        Gpu gpu;
        UcpSession session{UCS_THREAD_MODE_SINGLE, UCP_FEATURE_WAKEUP};
        ucp_ep_h ep;
    };

    static constexpr std::size_t size = 3 * MiB + 5;
};

INSTANTIATE_TEST_SUITE_P(, GpuUcp,
                         testing::Values(UCP_ERR_HANDLING_MODE_NONE, UCP_ERR_HANDLING_MODE_PEER),
                         [](const auto& info) {
                             return info.index == 0 ? "plain" : "peer_failure";
                         });

TEST_P(GpuUcp, PutGetAndRendezvousGoThroughZipcCuda)
{
    if (!ucp_has_gpu_rma) {
        GTEST_SKIP() << no_gpu_rma;
    }
    for (const GpuMemory kind : {GpuMemory::legacy, GpuMemory::virtual_by_file}) {
        if (!ucp_can_send(kind)) {
            continue;
        }
        const auto owner = [&](const Wire& wire) {
            const Peer peer(wire);
            const GpuBuffer buffer(size, kind);
            gpu_fill(buffer.bytes(), 1);
            const UcpWindow window(peer.session, buffer.bytes());
            window.offer().send(wire);
            peer.session.wait(wire);
            EXPECT_TRUE(gpu_holds(buffer.bytes(), 2));
            gpu_fill(buffer.bytes(), 3);
            peer.session.send(peer.ep, buffer.bytes());
            peer.session.meet(wire);
        };
        run_pair(owner, [&](const Wire& wire) {
            {
                const Peer peer(wire);
                const GpuBuffer local(size, kind);
                const UcpRemote remote(peer.session, peer.ep, Offer::receive(wire));
                must(remote.get(local.bytes()));
                EXPECT_TRUE(gpu_holds(local.bytes(), 1));
                gpu_fill(local.bytes(), 2);
                must(remote.put(local.bytes()));
                wire.signal();
                peer.session.receive(local.bytes());
                EXPECT_TRUE(gpu_holds(local.bytes(), 3));
                peer.session.meet(wire);
            }
            EXPECT_EQ(counters().at("cuda_put_bytes"), size);
        });
        const bool emulates_gets =
            abi::ucp_cannot_fail_gets && GetParam() == UCP_ERR_HANDLING_MODE_PEER;
        EXPECT_EQ(take_counters().at("gpu_to_gpu_bytes"), (emulates_gets ? 2 : 3) * size);
    }
}

TEST_P(GpuUcp, FreedAndReallocatedBuffersSendTheirOwnBytes)
{
    static constexpr std::uint64_t rounds = 8;
    const auto sender = [](const Wire& wire) {
        const Peer peer(wire);
        for (std::uint64_t round = 0; round < rounds; ++round) {
            const GpuBuffer buffer(size + round * MiB);
            gpu_fill(buffer.slice(0, size), round);
            peer.session.send(peer.ep, buffer.slice(0, size));
        }
        peer.session.meet(wire);
    };
    run_pair(sender, [](const Wire& wire) {
        const Peer peer(wire);
        const GpuBuffer local(size);
        for (std::uint64_t round = 0; round < rounds; ++round) {
            peer.session.receive(local.bytes());
            EXPECT_TRUE(gpu_holds(local.bytes(), round));
        }
        peer.session.meet(wire);
    });
    EXPECT_EQ(take_counters().at("gpu_to_gpu_bytes"), rounds * size);
}

TEST_P(GpuUcp, MessagesPassBetweenHostAndGpuMemory)
{
    const auto on_host = [](const Wire& wire) {
        const Peer peer(wire);
        for (const std::size_t length : {std::size_t{100}, size}) {
            Blob local = pattern(length, 1);
            peer.session.send(peer.ep, all_of(local));
            peer.session.receive(all_of(local));
            EXPECT_TRUE(holds(all_of(local), 2));
        }
        peer.session.meet(wire);
    };
    run_pair(on_host, [](const Wire& wire) {
        const Peer peer(wire);
        for (const std::size_t length : {std::size_t{100}, size}) {
            const GpuBuffer local(length);
            peer.session.receive(local.bytes());
            EXPECT_TRUE(gpu_holds(local.bytes(), 1));
            gpu_fill(local.bytes(), 2);
            peer.session.send(peer.ep, local.bytes());
        }
        peer.session.meet(wire);
    });
}

TEST_P(GpuUcp, UnshareableMemoryFallsBackWithOneWarning)
{
    for (const GpuMemory kind :
         {GpuMemory::managed, GpuMemory::default_pool, GpuMemory::virtual_with_no_handle}) {
        if (!ucp_can_send(kind)) {
            continue;
        }
        const auto owner = [&](const Wire& wire) {
            const Peer peer(wire);
            const GpuBuffer buffer(size, kind);
            gpu_fill(buffer.bytes(), 1);
            const UcpWindow window(peer.session, buffer.bytes());
            window.offer().send(wire);
            peer.session.send(peer.ep, buffer.bytes());
            peer.session.send(peer.ep, buffer.bytes());
            peer.session.meet(wire);
            // Older UCPs may never offer managed or pool memory to the transport.
            EXPECT_TRUE(logged_once("slower transports will carry") ||
                        (kind != GpuMemory::virtual_with_no_handle && !ZIPC_SINCE(22)));
        };
        run_pair(owner, [&](const Wire& wire) {
            SCOPED_TRACE(raw(kind));
            const Peer peer(wire);
            const UcpRemote remote(peer.session, peer.ep, Offer::receive(wire));
            for (int round = ucp_has_gpu_rma ? 0 : 1; round < 3; ++round) {
                const GpuBuffer local(size);
                gpu_fill(local.bytes(), 0);
                round == 0 ? must(remote.get(local.bytes())) : peer.session.receive(local.bytes());
                EXPECT_TRUE(gpu_holds(local.bytes(), 1));
            }
            peer.session.meet(wire);
        });
    }
}

class GpuPerftest : public GpuTest, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(, GpuPerftest,
                         testing::Values("put_bw", "get", "ucp_put_bw", "ucp_get", "tag_bw"),
                         [](const auto& info) { return info.param; });

TEST_P(GpuPerftest, PassesAndZipcCudaCarriesTheBytesWithUcxTlsSetAndUnset)
{
    if (!ucp_has_gpu_rma && GetParam().rfind("ucp_", 0) == 0) {
        GTEST_SKIP() << no_gpu_rma;
    }
    const bool is_uct = GetParam() == "put_bw" || GetParam() == "get";
    for (const char* transports : {without_cuda_ipc, ""}) {
        if (*transports == '\0' && !is_uct && !outscores_cuda_ipc) {
            GTEST_SKIP() << loses_to_cuda_ipc;
        }
        const CounterValues values =
            run_perftest(scratch(), transports,
                         "-m cuda -s 1048576 -n 50 -w 1 -t " + GetParam() +
                             (is_uct ? " -x zipc_cuda -d cuda -D zcopy" : ""));
        EXPECT_GE(values.at("cuda_put_bytes") + values.at("cuda_get_bytes"), 50 * MiB)
            << transports;
    }
}

class HostPerftestBesideGpus : public GpuPerftest {};
INSTANTIATE_TEST_SUITE_P(, HostPerftestBesideGpus,
                         testing::Values("ucp_put_bw", "ucp_get", "tag_bw"),
                         [](const auto& info) { return info.param; });

TEST_P(HostPerftestBesideGpus, PassesAndTheHostTransportCarriesTheBytes)
{
    for (const char* transports : {without_cuda_ipc, ""}) {
        const CounterValues values =
            run_perftest(scratch(), transports, "-s 1048576 -n 50 -w 1 -t " + GetParam());
        EXPECT_GE(values.at("put_bytes") + values.at("get_bytes"), 50 * MiB) << transports;
        EXPECT_EQ(values.at("cuda_put_bytes") + values.at("cuda_get_bytes"), 0);
    }
}

using GpuDoctor = FakeGpuTest;

TEST_F(GpuDoctor, ListsHandleKindsAndMovesBytes)
{
    const Output output = run_shell(scratch(), R"("$ZIPC" doctor --ucx "$TOOLS_OF_UCX/ucx_info")");
    EXPECT_EQ(output.exit_code, 0);
    for (const char* part : {"GPU 1", "shares cudaMalloc, virtual memory by descriptor",
                             ucp_has_gpu_rma ? "ok       gpu-transfer" : "note     gpu-transfer"}) {
        EXPECT_TRUE(output.has(part)) << output.text;
    }
    for (const char* advice : {"UCX_TLS=^cuda_ipc", "NVLink between hosts", "primary context"}) {
        EXPECT_TRUE(output.has(advice) || !ucp_has_gpu_rma) << output.text;
    }
}

}  // namespace
}  // namespace zipc::test
