// What a process pays for each peer, and what its calls may wait for.

#include "support/completion.h"
#include "support/fixture.h"
#include "support/logs.h"
#include "support/restrictions.h"
#include "support/uct_session.h"

#include <sys/resource.h>

#include <csignal>
#include <deque>

namespace zipc::test {
namespace {

class FullNode : public ProcessTest {
protected:
    // The initiator runs while the owner of a window is stopped.
    void with_a_stopped_owner(Backing backing,
                              const std::function<void(const Wire&, pid_t)>& initiator) const
    {
        const auto owner = [backing](const Wire& wire) {
            const UctSession session;
            const UctWindow window(session, backing, MiB);
            fill(window.bytes(), 1);
            wire.send_value(::getpid());
            wire.send(session.address().device);
            wire.send(session.address().iface);
            window.offer().send(wire);
            wire.wait();
        };
        run_pair(owner, [&](const Wire& wire) {
            initiator(wire, wire.receive_value<pid_t>());
            wire.signal();
        });
    }
};

TEST_F(FullNode, FourProcessesOfSixteenWorkersKeepNoDescriptorForAnyPeer)
{
    constexpr std::size_t processes = 4;
    constexpr std::size_t workers = 16;
    constexpr std::size_t blobs_per_worker = 4;
    Job job;
    job.spokes = processes;
    job.hub = [](const std::vector<Wire>& wires) {
        std::vector<Blob> directory;
        for (const Wire& wire : wires) {
            std::generate_n(std::back_inserter(directory), workers * blobs_per_worker,
                            [&] { return wire.receive(); });
        }
        for (const Wire& wire : wires) {
            std::for_each(directory.begin(), directory.end(),
                          [&](const Blob& blob) { wire.send(blob); });
        }
        std::for_each(wires.begin(), wires.end(), std::mem_fn(&Wire::wait));
        std::for_each(wires.begin(), wires.end(), std::mem_fn(&Wire::signal));
    };
    job.spoke = [this](const Wire& wire, std::size_t) {
        constexpr rlimit usual{1024, 1024};
        ::setrlimit(RLIMIT_NOFILE, &usual);
        {
            std::deque<UctSession> sessions(workers);
            std::deque<UctWindow> windows;
            for (const UctSession& session : sessions) {
                fill(windows.emplace_back(session, Backing::allocated, KiB).bytes(), 1);
                wire.send(session.address().device);
                wire.send(session.address().iface);
                windows.back().offer().send(wire);
            }
            const std::size_t unconnected = count_descriptors();
            for (std::size_t peer = 0; peer < processes * workers; ++peer) {
                const UctAddress address{wire.receive(), wire.receive()};
                const Offer offer = Offer::receive(wire);
                for (UctSession& session : sessions) {
                    EXPECT_TRUE(
                        UctRemote(session, session.connect(address), offer).holds_pattern(KiB, 1));
                }
            }
            spin_until([&] { return count_descriptors() <= unconnected; });
            wire.meet();
        }
        EXPECT_EQ(counters().at("mapped_bytes"), processes * workers * workers * KiB);
    };
    run(job);
}

TEST_F(FullNode, ConnectingAndPuttingToMappedMemoryNeedNothingFromAStoppedTarget)
{
    with_a_stopped_owner(Backing::allocated, [this](const Wire& wire, pid_t owner) {
        const UctAddress address{wire.receive(), wire.receive()};
        const Offer offer = Offer::receive(wire);
        stop_process(owner);
        {
            UctSession session;
            uct_ep_h ep = session.connect(address);
            const UctRemote remote(session, ep, offer);
            Blob message(8);
            while (send_message(ep, all_of(message), Layout::short_) == UCS_OK) {
            }
            uct_pending_req_t unsent{[](uct_pending_req_t*) { return UCS_ERR_NO_RESOURCE; }, {}};
            must(uct_ep_pending_add(ep, &unsent, 0));
            Blob sent = pattern(KiB, 2);
            Blob back(KiB);
            for (const Layout layout : all_layouts) {
                EXPECT_EQ(remote.start_put(all_of(sent), 0, layout), UCS_OK);
            }
            EXPECT_EQ(remote.start_get(all_of(back), 0, Layout::short_), UCS_OK);
            EXPECT_EQ(back, sent);
            uct_ep_pending_purge(
                ep, [](uct_pending_req_t*, void*) {}, nullptr);
        }
        ::kill(owner, SIGCONT);
        EXPECT_EQ(counters().at("mapped_bytes"), (all_layouts.size() + 1) * KiB);
    });
}

TEST_F(FullNode, ShortOperationsThatOnlyAStoppedTargetCanServeDoNotWaitForIt)
{
    with_a_stopped_owner(Backing::registered, [](const Wire& wire, pid_t owner) {
        forbid_the_kernel_path();
        UctSession session;
        const UctAddress address{wire.receive(), wire.receive()};
        const UctRemote remote(session, session.connect(address), Offer::receive(wire));
        Blob local(MiB);
        stop_process(owner);
        for (int attempt = 0; attempt < 3; ++attempt) {
            EXPECT_EQ(remote.start_get(all_of(local), 0, Layout::short_), UCS_ERR_NO_RESOURCE);
        }
        ::kill(owner, SIGCONT);
        must(remote.get(all_of(local), 0, Layout::short_));
        EXPECT_TRUE(holds(all_of(local), 1));

        stop_process(owner);
        fill(all_of(local), 2);
        EXPECT_EQ(remote.start_put(all_of(local), 0, Layout::short_), UCS_OK);
        fill(all_of(local), 3);
        ::kill(owner, SIGCONT);
        must(remote.flush());
        EXPECT_TRUE(remote.holds_pattern(MiB, 2));
        EXPECT_TRUE(logged_once("served path"));
    });
}

}  // namespace
}  // namespace zipc::test
