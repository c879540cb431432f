// One cause gives one log line, however many operations or peers it affects.

#include "faults/peer.h"
#include "support/logs.h"
#include "support/restrictions.h"

#include <sys/resource.h>

namespace zipc::test {
namespace {

using Noise = ProcessTest;

TEST_F(Noise, DeathIsOneLineForAllEndpointsAndOperations)
{
    const auto owner = [](const Wire& wire) {
        Peer peer(Api::uct);
        peer.party().pair_up(wire);
        const WindowSet windows(peer);
        windows.offer(wire);
        static_cast<void>(peer.uct->session.swap_addresses(wire));
        wire.wait();
        crash();
    };
    run_pair(owner, [](const Wire& wire) {
        Peer peer(Api::uct);
        peer.party().pair_up(wire);
        std::deque<RemoteAccess> remotes = RemoteAccess::receive_all(peer, wire);
        UctSession& session = peer.uct->session;
        uct_ep_h other = session.connect(session.swap_addresses(wire));
        Blob local(8);
        must(send_message(other, all_of(local), Layout::short_));
        wire.signal();
        peer.progress_until([&] { return peer.failures() == 2; });
        for (RemoteAccess& remote : remotes) {
            for (const Verb verb : {Verb::put, Verb::get, Verb::fetch_and_add}) {
                EXPECT_EQ(remote.finish(verb, all_of(local)), UCS_ERR_CONNECTION_RESET);
            }
        }
        EXPECT_TRUE(logged_once("has exited"));
    });
}

TEST_F(Noise, ForbiddenKernelPathIsOneLineForAllPeersAndHidesNoOtherCause)
{
    static constexpr std::size_t size = 100 * KiB;
    Job job;
    job.spokes = 3;
    job.spoke = [](const Wire& wire, std::size_t) {
        UctSession session;
        session.pair_up(wire);
        const UctWindow heap(session, Backing::registered, size);
        const UctWindow allocation(session, Backing::allocated, size);
        for (const UctWindow* window : {&heap, &allocation}) {
            fill(window->bytes(), 1);
            window->offer().send(wire);
        }
        wire.wait();
    };
    job.hub = [](const std::vector<Wire>& wires) {
        forbid_the_kernel_path();
        UctSession session;
        std::deque<UctRemote> allocations;
        for (const Wire& wire : wires) {
            uct_ep_h ep = session.pair_up(wire);
            EXPECT_TRUE(UctRemote(session, ep, Offer::receive(wire)).holds_pattern(size, 1));
            allocations.emplace_back(session, ep, Offer::receive(wire));
        }
        EXPECT_TRUE(logged_once("the kernel forbids"));

        rlimit usual{};
        ::getrlimit(RLIMIT_NOFILE, &usual);
        const rlimit no_more{3, usual.rlim_max};
        ::setrlimit(RLIMIT_NOFILE, &no_more);
        for (const UctRemote& allocation : allocations) {
            EXPECT_TRUE(allocation.holds_pattern(size, 1));
        }
        ::setrlimit(RLIMIT_NOFILE, &usual);
        EXPECT_TRUE(logged_once("ulimit -n"));
        for (const Wire& wire : wires) {
            wire.signal();
        }
    };
    run(job);
}

}  // namespace
}  // namespace zipc::test
