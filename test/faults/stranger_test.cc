// Processes of another user, and ones of our own user that do not follow the protocol.

#include "faults/peer.h"
#include "peer/address.h"
#include "support/logs.h"
#include "support/restrictions.h"
#include "window/peer.h"

#include <poll.h>

namespace zipc::test {
namespace {

class Strangers : public ProcessTest {
protected:
    // The visitor learns the owner's socket. It stays until a proper peer has done all its work.
    void with_visitor(const std::function<void(const Wire&, ProcessId)>& visit) const
    {
        Job job;
        job.spokes = 2;
        job.spoke = [&](const Wire& wire, std::size_t index) {
            if (index == 0) {
                return visit(wire, wire.receive_value<IfaceAddress>().process);
            }
            {
                Peer peer(Api::uct);
                peer.party().pair_up(wire);
                work_both_ways(peer, wire);
                wire.meet();
            }
            EXPECT_TRUE(shows_the_work(counters()));
        };
        job.hub = [](const std::vector<Wire>& wires) {
            Peer peer(Api::uct);
            wires[0].send(peer.uct->session.address().iface);
            wires[0].wait();
            peer.party().pair_up(wires[1]);
            work_both_ways(peer, wires[1]);
            wires[1].meet();
            wires[0].meet();
        };
        run(job);
    }

    static Descriptor call(ProcessId owner)
    {
        auto socket = SocketName::of(owner, "")->connect(std::chrono::seconds(10));
        return std::move(*socket);
    }

    static bool ask_for_table(const Descriptor& socket, ProcessId owner)
    {
        return static_cast<bool>(zipc::send_message(
            socket, {WireVersion::current, TableRequest::opcode}, bytes_of(TableRequest{owner})));
    }
};

TEST_F(Strangers, AnotherUserGetsNoDescriptorAndNoServiceHoweverOftenItCalls)
{
    if (::geteuid() != 0) {
        GTEST_SKIP() << "only root can start a process of another user";
    }
    with_visitor([](const Wire& wire, ProcessId owner) {
        become_an_ordinary_user();
        const Descriptor socket = call(owner);
        ask_for_table(socket, owner);
        pollfd closed{socket.get(), POLLRDHUP, 0};
        ::poll(&closed, 1, -1);
        const auto answer = receive_message(socket);
        EXPECT_EQ((*answer)->header.opcode, Opcode::refusal);
        EXPECT_TRUE((*answer)->files.empty());
        EXPECT_FALSE(receive_message(socket));
        for (wire.signal(); !wire.has_input();) {
            ask_for_table(call(owner), owner);
        }
        wire.meet();
        leave();
    });
}

TEST_F(Strangers, CallersThatSayNothingOrNeverReadHoldUpNobody)
{
    with_visitor([](const Wire& wire, ProcessId owner) {
        const Descriptor silent = call(owner);
        std::vector<Descriptor> deaf(200);
        for (Descriptor& socket : deaf) {
            ask_for_table(socket = call(owner), owner);
        }
        for (wire.signal(); !wire.has_input();) {
            ask_for_table(call(owner), owner);
        }
        wire.meet();
    });
}

TEST_F(Strangers, AnotherUsersZipcIsUnreachableBothWaysWithTheReason)
{
    if (::geteuid() != 0) {
        GTEST_SKIP() << "only root can start a process of another user";
    }
    const auto either = [](const Wire& wire) {
        set_variable("UCX_ZIPC_REPORT", "");
        UctSession session;
        uct_ep_h ep = nullptr;
        EXPECT_EQ(session.try_connect(session.swap_addresses(wire), &ep), UCS_ERR_UNREACHABLE);
        EXPECT_TRUE(logged_once("as one user"));
        wire.meet();
    };
    run_pair(either, [&](const Wire& wire) {
        become_an_ordinary_user();
        either(wire);
        leave();
    });
}

// Many container images run as nobody.
TEST_F(Strangers, TwoProcessesOfTheUserNobodyAreNoStrangers)
{
    std::filesystem::permissions(scratch(), std::filesystem::perms::all);  // For the reports.
    const auto either = [this](const Wire& wire) {
        become_user(nobody);
        {
            Peer peer(Api::uct);
            peer.party().pair_up(wire);
            work_both_ways(peer, wire);
        }
        EXPECT_TRUE(shows_the_work(counters()));
    };
    run_pair(either, either);
}

}  // namespace
}  // namespace zipc::test
