// zipc as a guest in someone's process, beside peers that stop, fork and leave.

#include "support/fixture.h"
#include "support/logs.h"
#include "support/restrictions.h"
#include "support/uct_session.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

namespace zipc::test {
namespace {

using Process = ProcessTest;

bool is_reachable(const UctSession& session, const UctAddress& peer)
{
    return uct_iface_is_reachable(session.iface, peer.device_addr(), peer.iface_addr()) != 0;
}

TEST_F(Process, ClosingTheLastDomainLeavesNothingAndItCanOpenAgain)
{
    run_alone([this] {
        const auto use_everything = [] {
            UctSession session;
            const UctWindow window(session, Backing::allocated, 4 * MiB);
            fill(window.bytes(), 1);
            const UctRemote remote(session, session.connect(session.address()), window.offer());
            EXPECT_TRUE(remote.holds_pattern(4 * MiB, 1));
        };
        use_everything();
        const std::size_t descriptors = count_descriptors();
        use_everything();
        EXPECT_EQ(count_descriptors(), descriptors);
        EXPECT_EQ(count_mappings("memfd:zipc"), 0);
        spin_until([] { return count_threads("zipc-service") + count_threads("zipc-copy") == 0; });
        EXPECT_EQ(counters().at("get_bytes"), 8 * MiB);
    });
}

TEST_F(Process, ExitWithoutCleanUpStillWritesTheReport)
{
    const auto report = scratch() / "it's a \"report\".json";
    run_alone([&] {
        set_variable("UCX_ZIPC_REPORT", report);
        UctSession session;
        const UctWindow window(session, Backing::registered, 123);
        const UctRemote remote(session, session.connect(session.address()), window.offer());
        must(remote.put(window.bytes()));
        std::exit(EXIT_SUCCESS);
    });
    EXPECT_EQ(read_counters(report).at("put_bytes"), 123);
}

TEST_F(Process, ForkedChildThatCleansUpLeavesItsParentIntact)
{
    run_alone([] {
        auto session = std::make_unique<UctSession>();
        auto window = std::make_unique<UctWindow>(*session, Backing::allocated, KiB);
        fill(window->bytes(), 1);
        uct_ep_h ep = session->connect(session->address());
        auto remote = std::make_unique<UctRemote>(*session, ep, window->offer());
        const pid_t child = ::fork();
        if (child == 0) {
            const bool sees_the_memory = holds(window->bytes(), 1);
            uct_worker_progress(session->worker);
            uct_ep_flush(ep, 0, nullptr);
            remote.reset();
            window.reset();
            session.reset();
            ::_exit(sees_the_memory ? EXIT_SUCCESS : EXIT_FAILURE);
        }
        int status = -1;
        ::waitpid(child, &status, 0);
        EXPECT_EQ(status, 0);
        EXPECT_TRUE(remote->holds_pattern(KiB, 1));
    });
}

TEST_F(Process, UnreachablePeersAreRefusedWithTheCause)
{
    run_alone([] {
        UctSession session;
        const UctAddress own = session.address();
        EXPECT_TRUE(is_reachable(session, own));
        const auto expect_refusal = [&](const UctAddress& peer, const char* cause) {
            uct_ep_h ep = nullptr;
            EXPECT_NE(session.try_connect(peer, &ep), UCS_OK);
            EXPECT_TRUE(logged_once(cause));
        };
        const auto with_flipped = [&](Blob UctAddress::*part, std::size_t at) {
            UctAddress changed = own;
            (changed.*part)[at] ^= std::byte{1};
            return changed;
        };
        for (const auto part : {&UctAddress::device, &UctAddress::iface}) {
            EXPECT_FALSE(is_reachable(session, with_flipped(part, 1)));
            EXPECT_FALSE(is_reachable(session, with_flipped(part, 0)));
            EXPECT_TRUE(logged_once("wire version 7"));
            expect_refusal(with_flipped(part, 0), "wire version 7");
        }
        expect_refusal(with_flipped(&UctAddress::device, 1), "another host");
        expect_refusal(with_flipped(&UctAddress::iface, 1), "has exited");
        const UctAddress destroyed = UctSession().address();
        expect_refusal(destroyed, "worker has been destroyed");
    });
}

TEST_F(Process, DepartedPeerStaysReachableWhileAnEndpointLeadsToIt)
{
    const auto peer = [](const Wire& wire) {
        const UctSession session;
        static_cast<void>(session.swap_addresses(wire));
        wire.wait();
    };
    run_pair(peer, [](const Wire& wire) {
        UctSession session;
        const UctAddress address = session.swap_addresses(wire);
        uct_ep_h ep = session.connect(address);
        wire.signal();
        wire.wait_for_exit();
        EXPECT_TRUE(is_reachable(session, address));
        session.disconnect(ep);
        EXPECT_FALSE(is_reachable(session, address));
    });
}

TEST_F(Process, StoppedPeerTimesOutAndIsReachableOnceResumed)
{
    const auto peer = [](const Wire& wire) {
        const UctSession session;
        wire.send_value(::getpid());
        static_cast<void>(session.swap_addresses(wire));
        wire.wait();
    };
    run_pair(peer, [](const Wire& wire) {
        set_variable("UCX_ZIPC_TIMEOUT", "500ms");
        const UctSession session;
        const auto pid = wire.receive_value<pid_t>();
        const UctAddress address = session.swap_addresses(wire);
        hide_peers_files();
        stop_process(pid);
        EXPECT_FALSE(is_reachable(session, address));
        EXPECT_TRUE(logged_once("did not answer within 500 ms"));
        ::kill(pid, SIGCONT);
        spin_until([&] { return is_reachable(session, address); });
        take_logs();  // On a busy machine, it may have timed out again.
        wire.signal();
    });
}

TEST_F(Process, StoppedOwnersMemoryIsReachedThroughTheKernelMeanwhile)
{
    const auto owner = [](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        const UctWindow window(session, Backing::allocated, KiB);
        fill(window.bytes(), 1);
        wire.send_value(::getpid());
        window.offer().send(wire);
        wire.wait();
    };
    run_pair(owner, [this](const Wire& wire) {
        {
            UctSession session;
            uct_ep_h ep = session.pair_up(wire);
            const auto pid = wire.receive_value<pid_t>();
            const UctRemote remote(session, ep, Offer::receive(wire));
            const std::size_t descriptors = count_descriptors();
            hide_peers_files();
            stop_process(pid);
            EXPECT_TRUE(remote.holds_pattern(KiB, 1));
            ::kill(pid, SIGCONT);
            // The socket of the request closes once the mapping is in the cache.
            spin_until([&] {
                return count_mappings("zipc-memory") == 1 && count_descriptors() == descriptors;
            });
            EXPECT_TRUE(remote.holds_pattern(KiB, 1));
        }
        wire.signal();
        EXPECT_GE(counters().at("kernel_bytes"), KiB);
        EXPECT_EQ(counters().at("mapped_bytes"), KiB);
    });
}

TEST_F(Process, SocketsInASharedDirectoryWorkAndAreRemoved)
{
    const auto directory = scratch() / "sockets";
    std::filesystem::create_directory(directory);
    const auto either = [&](const Wire& wire) {
        set_variable("UCX_ZIPC_DIR", directory);
        UctSession session;
        session.pair_up(wire);
        EXPECT_EQ(std::distance(std::filesystem::directory_iterator(directory), {}), 2 * 3);
        wire.meet();
    };
    run_pair(either, either);
    EXPECT_TRUE(std::filesystem::is_empty(directory));
}

TEST_F(Process, AllocationsLeaveHalfOfTheDescriptorsAndStillWork)
{
    run_alone([] {
        const rlimit limit{128, 128};
        ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
        UctSession session;
        uct_ep_h ep = session.connect(session.address());
        std::list<UctWindow> windows;
        for (std::uint64_t seed = 0; seed < 300; ++seed) {
            fill(windows.emplace_back(session, Backing::allocated, KiB).bytes(), seed);
            EXPECT_TRUE(UctRemote(session, ep, windows.back().offer()).holds_pattern(KiB, seed));
        }
        EXPECT_TRUE(logged_once("ulimit -n"));
        EXPECT_LE(count_descriptors(), 66);
    });
}

}  // namespace
}  // namespace zipc::test
