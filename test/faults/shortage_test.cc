// A shortage that passes is waited out or worked around, and the faster path comes back after it.

#include "faults/interposer.h"
#include "faults/peer.h"
#include "support/shared.h"

#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <thread>

namespace zipc::test {
namespace {

class Shortage : public ProcessTest {
protected:
    static constexpr std::size_t size = 200 * KiB;

    // While `failures` is above zero, each of these calls fails and counts it down.
    void make_fail(const std::vector<long>& calls, int code) const
    {
        interpose(calls, [this, code](const seccomp_data&) {
            return *failures_ > 0 && (*failures_)-- > 0 ? code : 0;
        });
    }

    static Role offering(
        WindowKind kind, const std::function<void()>& prepare = [] {})
    {
        return [=](const Wire& wire) {
            prepare();
            UctParty party;
            party.pair_up(wire);
            const auto window = party.expose(kind, size);
            fill(window->bytes, 1);
            window->offer.send(wire);
            wire.wait();
            leave();
        };
    }

    // Gives the counters after the scene.
    CounterValues visit(const Wire& wire, const std::function<void(UctRemote&)>& scene) const
    {
        {
            UctSession session;
            uct_ep_h ep = session.pair_up(wire);
            UctRemote remote(session, ep, Offer::receive(wire));
            scene(remote);
        }
        wire.signal();
        return counters();
    }

    const Shared<std::atomic<int>> failures_;
};

TEST_F(Shortage, OfKernelMemoryInACopyCostsOnlyThatCopyTheKernelPath)
{
    run_pair(offering(WindowKind::private_), [this](const Wire& wire) {
        make_fail({SYS_process_vm_readv}, ENOMEM);
        const CounterValues values = visit(wire, [this](const UctRemote& remote) {
            EXPECT_TRUE(remote.holds_pattern(size, 1));
            *failures_ = 1;
            EXPECT_TRUE(remote.holds_pattern(size, 1));
            EXPECT_TRUE(logged_once("Cannot allocate memory"));
            EXPECT_TRUE(remote.holds_pattern(size, 1));
        });
        EXPECT_GT(values.at("served_bytes"), 0U);
        EXPECT_GE(values.at("kernel_bytes"), 2 * size);
        leave();
    });
}

TEST_F(Shortage, OfKernelMemoryInTheProbeLeavesTheKernelPathOpen)
{
    run_pair(offering(WindowKind::private_), [this](const Wire& wire) {
        *failures_ = 1;
        make_fail({SYS_process_vm_readv}, ENOMEM);
        const auto read = [](const UctRemote& remote) {
            EXPECT_TRUE(remote.holds_pattern(size, 1));
            EXPECT_TRUE(remote.holds_pattern(size, 1));
        };
        EXPECT_GE(visit(wire, read).at("kernel_bytes"), size);
        EXPECT_EQ(*failures_, 0);
        leave();
    });
}

TEST_F(Shortage, OfDescriptorsWhileAWindowIsExaminedLeavesItToBeMappedLater)
{
    const auto prepare = [this] { make_fail({SYS_openat}, EMFILE); };
    run_pair(offering(WindowKind::user_shared, prepare), [this](const Wire& wire) {
        const CounterValues values = visit(wire, [this](const UctRemote& remote) {
            const std::size_t descriptors = count_descriptors();
            *failures_ = 2;
            spin_until([&] {
                EXPECT_TRUE(remote.holds_pattern(size, 1));
                return count_mappings(UserMemory::label(MemorySource::memfd)) != 0;
            });
            // The socket of the request closes once the mapping is in the cache.
            spin_until([&] { return count_descriptors() <= descriptors; });
            EXPECT_TRUE(remote.holds_pattern(size, 1));
        });
        EXPECT_GT(values.at("mapped_bytes"), 0U);
        EXPECT_EQ(*failures_, 0);
    });
}

// The kernel counts the descriptors that a user has in flight, over all processes.
TEST_F(Shortage, TooManyDescriptorsInFlightAreWaitedOut)
{
    const auto prepare = [this] {
        interpose({SYS_sendmsg}, [this](const seccomp_data& call) {
            const bool has_files =
                reinterpret_cast<const msghdr*>(call.args[1])->msg_controllen != 0;
            return has_files && (*failures_)++ % 4 != 3 ? ETOOMANYREFS : 0;
        });
    };
    run_pair(offering(WindowKind::allocated, prepare), [this](const Wire& wire) {
        const auto read = [](const UctRemote& remote) {
            EXPECT_TRUE(remote.holds_pattern(size, 1));
        };
        EXPECT_EQ(visit(wire, read).at("mapped_bytes"), size);
    });
}

// Each reused window has the initiator post a question, and a stopped owner reads none.
TEST_F(Shortage, FullSocketIsWaitedOut)
{
    static constexpr std::size_t windows = 1000;
    const auto owner = [](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        wire.send_value(::getpid());
        std::deque<UctWindow> all;
        while (all.size() < windows) {
            all.emplace_back(session, Backing::registered, 8).offer().send(wire);
        }
        static_cast<void>(session.swap_addresses(wire));
        wire.wait();
    };
    run_pair(owner, [](const Wire& wire) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        const auto pid = wire.receive_value<pid_t>();
        std::deque<UctRemote> all;
        while (all.size() < windows) {
            all.emplace_back(session, ep, Offer::receive(wire));
        }
        const UctAddress address = session.swap_addresses(wire);
        stop_process(pid);
        Blob local(8);
        for (const UctRemote& remote : all) {
            for (int use = 0; use < 20; ++use) {
                must(remote.get(all_of(local), 0, Layout::short_));
            }
        }
        std::thread resumer([pid] {
            std::this_thread::sleep_for(std::chrono::milliseconds(100));
            ::kill(pid, SIGCONT);
        });
        EXPECT_EQ(session.try_connect(address, &ep), UCS_OK);
        resumer.join();
        wire.signal();
    });
}

}  // namespace
}  // namespace zipc::test
