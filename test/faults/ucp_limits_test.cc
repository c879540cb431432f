// What the manual says that UCP itself cannot promise. If one of these fails, UCP has improved.

#include "faults/peer.h"
#include "support/logs.h"

#include <sys/resource.h>

#include <csignal>

namespace zipc::test {
namespace {

using UcpLimits = ProcessTest;

TEST_F(UcpLimits, KeyOutlivesTheUnmappingOfRegisteredMemory)
{
    if (!ZIPC_SINCE(14)) {
        GTEST_SKIP() << "before 1.14, UCP deregisters at once";
    }
    for (const char* transports : {"sm,self", "zipc,self"}) {
        const auto owner = [&](const Wire& wire) {
            set_variable("UCX_TLS", transports);
            UcpParty party;
            party.pair_up(wire);
            Blob bytes = pattern(KiB, 1);
            const Offer offer = party.expose(all_of(bytes))->offer;
            offer.send(wire);
            party.spin_for(wire);
        };
        run_pair(owner, [&](const Wire& wire) {
            set_variable("UCX_TLS", transports);
            UcpParty party;
            party.pair_up(wire);
            Blob local(KiB);
            must(party.reach(Offer::receive(wire))->get(all_of(local), 0));
            EXPECT_TRUE(holds(all_of(local), 1));
            wire.signal();
        });
    }
}

TEST_F(UcpLimits, ReceiveEndsWithItsSenderOnlyIfItWasNotCutIntoFragments)
{
    constexpr std::size_t size = 8 * MiB;
    using Case = std::tuple<const char*, const char*, bool>;
    for (const Case& each : {Case{"sm,self", "inf", false}, Case{"zipc,self", "inf", false},
                             Case{"zipc,self", "16k", true}}) {
        const auto start = [&](const Wire& wire) {
            set_variable("UCX_TLS", std::get<0>(each));
            set_variable("UCX_RNDV_THRESH", std::get<1>(each));
            auto peer = std::make_unique<Peer>(Api::ucp, UCP_ERR_HANDLING_MODE_NONE);
            peer->party().pair_up(wire);
            peer->swap_messages(8);
            wire.meet();
            return peer;
        };
        Blob bytes(size);
        const ucp_request_param_t plain{};
        const auto sender = [&](const Wire& wire) {
            const auto peer = start(wire);
            ucp_tag_send_nbx(peer->ucp->ep, bytes.data(), size, 0, &plain);
            crash();
        };
        run_pair(sender, [&](const Wire& wire) {
            const auto peer = start(wire);
            ucp_worker_h worker = peer->ucp->session.worker;
            auto* request = ucp_tag_recv_nbx(worker, bytes.data(), size, 0, 0, &plain);
            wire.wait_for_exit();
            unsigned polls = 0;
            peer->progress_until([&] { return ++polls == 10000; });
            ucp_request_cancel(worker, request);
            EXPECT_EQ(ucp_request_check_status(request) != UCS_INPROGRESS, std::get<2>(each));
            take_logs();
            leave();
        });
    }
}

TEST_F(UcpLimits, AtomicAbortsTheProcessOnceItsEndpointHasFailed)
{
    if (!ZIPC_SINCE(16)) {
        GTEST_SKIP() << "before 1.16, UCP gives the atomic an error";
    }
    Job job;
    job.spokes = 1;
    job.spoke = [](const Wire& wire, std::size_t) {
        Peer peer(Api::ucp, UCP_ERR_HANDLING_MODE_NONE);
        peer.party().pair_up(wire);
        const WindowSet windows(peer);
        windows.offer(wire);
        peer.swap_messages(8);
        wire.wait();
        die();
    };
    job.hub = [](const std::vector<Wire>& wires) {
        const rlimit no_core{};
        ::setrlimit(RLIMIT_CORE, &no_core);
        ::close(STDERR_FILENO);  // UCP prints a backtrace.
        Peer peer(Api::ucp, UCP_ERR_HANDLING_MODE_NONE);
        peer.party().pair_up(wires[0]);
        std::deque<RemoteAccess> remotes = RemoteAccess::receive_all(peer, wires[0]);
        peer.swap_messages(8);
        wires[0].signal();
        Blob local(8);
        spin_until([&] {
            peer.party().progress();
            static_cast<void>(remotes.front().finish(Verb::fetch_and_add, all_of(local)));
            return false;
        });
    };
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "wait status " + std::to_string(SIGABRT), job.run());
}

TEST_F(UcpLimits, PeerFailureModeHasNoAtomics)
{
    if (!ZIPC_SINCE(16)) {
        GTEST_SKIP() << "before 1.16 it has them";
    }
    for (const char* transports : {"sm,self", "zipc,self"}) {
        if (!ZIPC_SINCE(19) && transports[0] == 's') {
            continue;  // Stock 1.18 hangs here.
        }
        const auto either = [&](const Wire& wire) {
            set_variable("UCX_TLS", transports);
            set_variable("UCX_MM_ERROR_HANDLING", "y");
            Peer peer(Api::ucp);
            peer.party().pair_up(wire);
            peer.swap_messages(MiB);  // Until UCP has wired the endpoint up, the atomic would wait.
            const WindowSet windows(peer);
            windows.offer(wire);
            Blob local(8);
            EXPECT_NE(RemoteAccess::receive_all(peer, wire)
                          .front()
                          .finish(Verb::fetch_and_add, all_of(local)),
                      UCS_OK);
            peer.meet(wire);
            take_logs();
            leave();
        };
        run_pair(either, either);
    }
}

TEST_F(UcpLimits, PostedAtomicsFailureIsLoggedWhateverTheWorkersFlushSays)
{
    const auto either = [](const Wire& wire) {
        UcpParty party;
        party.pair_up(wire);
        const auto window = party.expose(WindowKind::allocated, 8);
        window->offer.send(wire);
        const Offer offer = Offer::receive(wire);
        const UcpRemote remote(party.session, party.ep, offer);
        ucp_request_param_t params{};
        params.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
        params.datatype = ucp_dt_make_contig(8);
        const std::uint64_t one = 1;
        must(party.session.finish(ucp_atomic_op_nbx(party.ep, UCP_ATOMIC_OP_ADD, &one, 1,
                                                    offer.address - 8, remote.key(), &params)));
        const ucp_request_param_t plain{};
        static_cast<void>(party.session.finish(ucp_worker_flush_nbx(party.session.worker, &plain)));
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "out of bounds", take_logs().at(0));
        party.session.meet(wire);
    };
    run_pair(either, either);
}

}  // namespace
}  // namespace zipc::test
