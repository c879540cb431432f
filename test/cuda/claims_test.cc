// What UCP relies on because zipc_cuda claims it. docs/capabilities.md lists every claim.

#include "cuda/gpu_test.h"

#include <thread>

namespace zipc::test {
namespace {

using GpuClaims = GpuTest;

// The initiator's copy is held in its stream while the owner revokes the key.
class GpuInvalidation : public FakeGpuTest {
protected:
    static constexpr std::size_t size = MiB;

    // It reuses the memory as soon as the invalidation has completed.
    static void revoke_on_signal(const Wire& wire)
    {
        const GpuPeer peer(wire);
        const GpuBuffer buffer(size);
        gpu_fill(buffer.bytes(), 1);
        UctWindow window(peer.session, buffer.bytes());
        window.offer(KeyKind::revocable).send(wire);
        wire.wait();
        EXPECT_EQ(window.invalidate(), UCS_OK);
        gpu_fill(buffer.bytes(), 2);
        wire.meet();
        EXPECT_TRUE(gpu_holds(buffer.bytes(), 2));
    }
};

TEST_F(GpuClaims, AreTheOnesThatTheDocumentLists)
{
    run_alone([] {
        const Gpu gpu;
        const UctSession session("zipc_cuda");
        std::uint64_t flags = UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                              UCT_IFACE_FLAG_PENDING | UCT_IFACE_FLAG_CONNECT_TO_IFACE |
                              UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE | UCT_IFACE_FLAG_EP_CHECK;
#if ZIPC_SINCE(22)
        flags |= UCT_IFACE_FLAG_DEVICE_EP;
#endif
        EXPECT_EQ(session.attributes.cap.flags, flags);
        uct_md_attr_t domain{};
        must(uct_md_query(session.md, &domain));
        EXPECT_EQ(domain.cap.flags, UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY |
                                        UCT_MD_FLAG_NEED_MEMH | abi::invalidation_flags);
    });
}

TEST_F(GpuClaims, ThreadsAndDescriptorsAreAsManyAsTheManualSays)
{
    run_alone([] {
        const Gpu gpu;
        const UctSession first("zipc_cuda");
        EXPECT_EQ(count_threads("zipc-closer") + count_threads("zipc-reaper"), 2U);
        const std::size_t before = count_descriptors();
        const UctSession second("zipc_cuda");
        EXPECT_EQ(count_descriptors() - before, 1U);
    });
}

TEST_F(GpuClaims, LiveKeyReachesTheOtherSharedBytesOfItsAllocation)
{
    static constexpr std::size_t part = 64 * KiB;
    const auto owner = [](const Wire& wire) {
        const GpuPeer peer(wire);
        const GpuBuffer buffer(3 * part);
        gpu_fill(buffer.bytes(), 1);
        const UctWindow first(peer.session, buffer.slice(0, part));
        const UctWindow second(peer.session, buffer.slice(part, part));
        static_cast<void>(second.offer());
        first.offer().send(wire);
        wire.wait();
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        const UctRemote first = peer.receive_window(wire);
        EXPECT_TRUE(remote_holds(peer.session, first, 2 * part, 1));
        EXPECT_FALSE(remote_holds(peer.session, first, 2 * part + 1, 1));
        EXPECT_TRUE(logged_once("out of bounds"));
        wire.signal();
    });
}

TEST_F(GpuInvalidation, GetThatWasUnderWayFails)
{
    run_pair(revoke_on_signal, [](const Wire& wire) {
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        EXPECT_TRUE(remote_holds(peer.session, remote, size, 1));
        const GpuBuffer local(size);
        GpuTransfers transfers(peer.session, local.bytes());
        FAKE(hold)(true);
        EXPECT_EQ(transfers.get(remote, local.bytes()), UCS_INPROGRESS);
        wire.meet();
        FAKE(hold)(false);
        EXPECT_EQ(transfers.finish(), UCS_ERR_CONNECTION_RESET);
        wire.signal();
    });
}

TEST_F(GpuInvalidation, WaitsForAPutThatWasUnderWayThoughItsInitiatorMakesNoProgress)
{
    run_pair(revoke_on_signal, [](const Wire& wire) {
        set_variable("UCX_ZIPC_CUDA_BATCH", "y");
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const GpuBuffer local(size);
        GpuTransfers transfers(peer.session, local.bytes());
        FAKE(hold)(true);
        EXPECT_EQ(transfers.put(remote, local.bytes()), UCS_INPROGRESS);
        wire.signal();
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
        EXPECT_FALSE(wire.has_input());
        FAKE(hold)(false);
        wire.wait();
        EXPECT_EQ(transfers.finish(), UCS_OK);
        EXPECT_EQ(transfers.put(remote, local.bytes()), UCS_ERR_CONNECTION_RESET);
        wire.signal();
    });
}

// Through UCP, with the application's own handle, for which UCP invalidates nothing.
TEST_F(GpuInvalidation, ReceiveFailsIfItsSenderClosedByForceAndReusedTheBuffer)
{
    const auto play = [](const Wire& wire, bool sends) {
        set_variable("UCX_RNDV_SCHEME", "get_zcopy");
        const Gpu gpu;
        UcpSession session;
        session.error_mode = UCP_ERR_HANDLING_MODE_PEER;
        ucp_ep_h ep = session.pair_up(wire);
        const GpuBuffer buffer(size);
        const Bytes bytes = buffer.bytes();
        const UcpWindow window(session, bytes);
        const ucp_request_param_t params = with_handle(window.handle());
        const auto start = [&] {
            return sends ? ucp_tag_send_nbx(ep, bytes.data, size, 0, &params)
                         : ucp_tag_recv_nbx(session.worker, bytes.data, size, 0, 0, &params);
        };
        must(session.finish(start()));
        session.meet(wire);
        if (sends) {
            ucs_status_ptr_t request = start();
            session.meet(wire);
            session.wait(wire);
            session.close_by_force(ep);
            EXPECT_EQ(session.finish(request), UCS_ERR_CANCELED);
            gpu_fill(bytes, 2);
            session.meet(wire);
            return;
        }
        session.meet(wire);
        FAKE(hold)(true);
        ucs_status_ptr_t request = start();
        session.meet(wire);
        FAKE(hold)(false);
        EXPECT_EQ(session.finish(request), UCS_ERR_CONNECTION_RESET);
        wire.signal();
    };
    run_pair([&](const Wire& wire) { play(wire, true); },
             [&](const Wire& wire) { play(wire, false); });
    EXPECT_EQ(take_counters().at("cuda_get_bytes"), 2 * size);
}

}  // namespace
}  // namespace zipc::test
