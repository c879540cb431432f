// Peers that containers keep apart, as root and as an ordinary user.

#include "faults/peer.h"
#include "support/logs.h"
#include "support/namespaces.h"
#include "support/restrictions.h"

#include <sys/prctl.h>

#include <csignal>
#include <fstream>

namespace zipc::test {
namespace {

namespace fs = std::filesystem;

enum class User { as_started, ordinary };

struct Container {
    const char* name;
    int namespaces;
    void (*prepare)();
    bool forbids_tracing;  // Also for root.
};

void fill_dev_shm()
{
    mount_tmpfs("/dev/shm", 4 * KiB);
    EXPECT_FALSE(std::ofstream("/dev/shm/filler") << std::string(MiB, 'x'));
}

void stop_being_dumpable()
{
    ::prctl(PR_SET_DUMPABLE, 0);
}

const std::array<Container, 10> containers{{
    {"pid", CLONE_NEWPID, [] {}, true},
    {"ipc", CLONE_NEWIPC, [] {}, false},
    {"user", CLONE_NEWUSER, [] {}, true},
    {"network", CLONE_NEWNET, [] {}, false},
    {"all", all_namespaces, fill_dev_shm, true},
    {"small_shm", CLONE_NEWNS, [] { mount_tmpfs("/dev/shm", 64 * MiB); }, false},
    {"full_shm", CLONE_NEWNS, fill_dev_shm, false},
    {"seccomp", 0, forbid_the_kernel_path, true},
    {"not_dumpable", 0, stop_being_dumpable, false},
    {"none", 0, [] {}, false},
}};

// Where the owner has to be asked, transfers do not wait for the mapping, and may all be over
// first.
void get_once_mapped(Peer& peer, const Wire& wire)
{
    const auto window = peer.party().expose(WindowKind::allocated, 8);
    window->offer.send(wire);
    {
        const auto remote = peer.party().reach(Offer::receive(wire));
        Blob local(8);
        must(remote->map_now());
        must(remote->get(all_of(local), 0));
    }
    peer.meet(wire);
}

class Containers : public ByApi {
protected:
    void SetUp() override
    {
        ByApi::SetUp();
        if (!has_namespaces()) {
            GTEST_SKIP() << no_namespaces;
        }
        fs::permissions(scratch(), fs::perms::all);
    }

    // Gives the counters. Pids repeat between containers, so the report has another name.
    [[nodiscard]] CounterValues counted(const char* side, const std::function<void()>& work) const
    {
        const fs::path report = scratch() / (side + std::to_string(::getpid()));
        set_variable("UCX_ZIPC_REPORT", report);
        work();
        CounterValues values = read_counters(report);
        fs::remove(report);
        return values;
    }

    void work_inside(const Container& container, User user, const Wire& wire,
                     const char* side) const
    {
        if (user == User::ordinary) {
            become_an_ordinary_user();
        }
        if ((container.namespaces & CLONE_NEWNET) != 0) {
            set_variable("UCX_ZIPC_DIR", scratch());
        }
        run_in_namespaces(container.namespaces, [&] {
            container.prepare();
            const CounterValues counters = counted(side, [&] {
                Peer peer(GetParam(), UCP_ERR_HANDLING_MODE_NONE);
                peer.party().pair_up(wire);
                work_both_ways(peer, wire);
                get_once_mapped(peer, wire);
                wire.meet();
            });
            EXPECT_TRUE(shows_the_work(counters));
            EXPECT_GT(counters.at("mapped_bytes"), 0U);
            EXPECT_EQ(counters.at("atomics"), 2 * all_window_kinds.size());
            if (container.forbids_tracing || counters.at("kernel_bytes") == 0) {
                EXPECT_GE(counters.at("served_bytes"), WindowSet::size);
                EXPECT_TRUE(logged_once("taking the slower served path"));
            }
        });
    }
};
INSTANTIATE_TEST_SUITE_P(, Containers, ByApi::both(), ByApi::name);

TEST_P(Containers, EachInItsOwnCarriesEverythingAndSaysOnceIfThatIsSlower)
{
    for (const Container& container : containers) {
        for (const User user : {User::as_started, User::ordinary}) {
            SCOPED_TRACE(container.name + std::to_string(raw(user)));
            run_pair([&](const Wire& wire) { work_inside(container, user, wire, "one"); },
                     [&](const Wire& wire) { work_inside(container, user, wire, "other"); });
        }
    }
}

TEST_P(Containers, OneInsideAndOneOutsideCarryEverything)
{
    const Container& inside = containers[4];
    const auto outside = [&](const Wire& wire) {
        set_variable("UCX_ZIPC_DIR", scratch());
        work_inside(containers.back(), User::ordinary, wire, "outside");
    };
    run_pair([&](const Wire& wire) { work_inside(inside, User::ordinary, wire, "inside"); },
             outside);
}

TEST_P(Containers, LockingDownAfterConnectingOnlySlowsTransfers)
{
    for (const auto lock_down : {forbid_the_kernel_path, stop_being_dumpable}) {
        const auto either = [&](const Wire& wire) {
            become_an_ordinary_user();
            const CounterValues counters = counted("either", [&] {
                Peer peer(GetParam());
                peer.party().pair_up(wire);
                peer.meet(wire);
                lock_down();
                work_both_ways(peer, wire);
                wire.meet();
            });
            EXPECT_TRUE(shows_the_work(counters));
            EXPECT_GE(counters.at("served_bytes"), WindowSet::size);
            EXPECT_TRUE(logged_once("taking the slower served path"));
            leave();
        };
        run_pair(either, either);
    }
}

using Apart = Containers;

// The owner sleeps, so the whole batch has gone to the kernel when the refusal comes.
TEST_F(Apart, BatchThatTheKernelRefusesIsServedAndMayBeCancelled)
{
    constexpr std::size_t piece = 32 * KiB;
    const auto owner = [](const Wire& wire) {
        Peer peer(Api::uct);
        wire.send_value(::getpid());
        peer.party().pair_up(wire);
        const WindowSet windows(peer);
        windows.offer(wire);
        wire.wait();
    };
    for (const bool cancels : {false, true}) {
        run_pair(owner, [&](const Wire& wire) {
            Peer peer(Api::uct);
            const auto pid = wire.receive_value<pid_t>();
            peer.party().pair_up(wire);
            auto remotes = RemoteAccess::receive_all(peer, wire);
            stop_process(pid);
            Blob local(WindowSet::size);
            std::vector<CountedCompletion> endings(WindowSet::size / piece);
            for (std::size_t index = 0; index < endings.size(); ++index) {
                remotes[1].start(Verb::get, all_of(local).slice(index * piece, piece),
                                 index * piece, endings[index]);
            }
            forbid_the_kernel_path();
            uct_ep_flush(peer.uct->ep, cancels ? UCT_FLUSH_FLAG_CANCEL : 0, nullptr);
            ::kill(pid, SIGCONT);
            peer.progress_until([&] { return endings.back().runs != 0; });
            for (const CountedCompletion& ending : endings) {
                EXPECT_TRUE(ending.came_once_with(UCS_OK) ||
                            (cancels && ending.came_once_with(UCS_ERR_CANCELED)));
            }
            EXPECT_TRUE(cancels || holds(all_of(local), WindowSet::seed));
            EXPECT_TRUE(remotes[1].holds_pattern(WindowSet::size, WindowSet::seed));
            EXPECT_TRUE(logged_once("taking the slower served path"));
            wire.signal();
            leave();
        });
    }
}

void expect_unreachable(const Wire& wire, const char* reason)
{
    UctSession session;
    const UctAddress peer = session.swap_addresses(wire);
    for (int asked = 0; asked < 3; ++asked) {
        EXPECT_EQ(uct_iface_is_reachable(session.iface, peer.device_addr(), peer.iface_addr()), 0);
    }
    EXPECT_TRUE(logged_once(reason));
    uct_ep_h ep = nullptr;
    EXPECT_EQ(session.try_connect(peer, &ep), UCS_ERR_UNREACHABLE);
    EXPECT_TRUE(logged_once(reason));
    wire.meet();
}

TEST_F(Apart, WithNoSharedChannelThePeerIsUnreachableAndOneLineSaysWhatToShare)
{
    const auto either = [](const Wire& wire) {
        become_an_ordinary_user();
        run_in_namespaces(all_namespaces, [&] { expect_unreachable(wire, "UCX_ZIPC_DIR"); });
    };
    run_pair(either, either);
}

TEST_F(Apart, UserNamespaceThatMapsNobodyIsRefusedOnBothSidesWithTheReason)
{
    const auto outside = [](const Wire& wire) { expect_unreachable(wire, "as a mapped one"); };
    run_pair(outside, [&](const Wire& wire) {
        ASSERT_EQ(::unshare(CLONE_NEWUSER), 0);
        outside(wire);
        leave();
    });
}

TEST_F(Apart, JobRunsOnAnotherTransportWithOneLineThatSaysWhy)
{
    const auto either = [this](const Wire& wire) {
        set_variable("UCX_TLS", "zipc,sysv,self");
        run_in_namespaces(CLONE_NEWNET, [&] {
            {
                Peer peer(Api::ucp, UCP_ERR_HANDLING_MODE_NONE);
                peer.party().pair_up(wire);
                peer.swap_messages(MiB);
                peer.meet(wire);
            }
            EXPECT_TRUE(logged_once("share a network namespace"));
            EXPECT_EQ(counters().at("am_bytes"), 0);
        });
    };
    run_pair(either, either);
}

}  // namespace
}  // namespace zipc::test
