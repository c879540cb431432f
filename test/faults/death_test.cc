// Peers that close, exit, exec, are killed, or are stopped and resumed.

#include "faults/interposer.h"
#include "faults/peer.h"
#include "peer/process_memory.h"
#include "support/logs.h"
#include "support/namespaces.h"

#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <random>
#include <thread>

namespace zipc::test {
namespace {

using namespace std::chrono_literals;

using Death = ByApi;
using Departure = ProcessTest;
INSTANTIATE_TEST_SUITE_P(, Death, ByApi::both(), ByApi::name);

enum class ExitKind { closes_its_worker, closes, exits, execs, is_killed };
constexpr std::array exit_kinds{ExitKind::closes_its_worker, ExitKind::closes, ExitKind::exits,
                                ExitKind::execs, ExitKind::is_killed};

void offer_windows_and_exit(Api api, const Wire& wire, ExitKind exit_kind)
{
    wire.wait();
    std::optional<UctSession> keeps_zipc_open;
    if (exit_kind == ExitKind::closes_its_worker) {
        keeps_zipc_open.emplace();
    }
    {
        Peer peer(api);
        peer.party().pair_up(wire);
        const WindowSet windows(peer);
        windows.offer(wire);
        peer.wait(wire);
        if (exit_kind == ExitKind::exits) {
            leave();
        } else if (exit_kind == ExitKind::execs) {
            ::execlp("sleep", "sleep", "100", nullptr);
        } else if (exit_kind == ExitKind::is_killed) {
            crash();
        }
    }
    wire.wait();
}

void settle(Peer& peer)
{
    const auto end = std::chrono::steady_clock::now() + 30ms;
    peer.progress_until([&] { return std::chrono::steady_clock::now() > end; });
}

TEST_P(Death, IdleEndpointIsToldOnceWhetherItPollsOrSleepsAndThenRefusesWork)
{
    Job job;
    job.spokes = 2 * exit_kinds.size();
    job.spoke = [](const Wire& wire, std::size_t index) {
        wire.send_value(::getpid());
        offer_windows_and_exit(GetParam(), wire, exit_kinds[index / 2]);
    };
    job.hub = [](const std::vector<Wire>& wires) {
        Peer peer(GetParam());
        for (unsigned index = 0; index < wires.size(); ++index) {
            SCOPED_TRACE(index);
            const Wire& wire = wires[index];
            const auto pid = wire.receive_value<pid_t>();
            wire.signal();
            peer.party().pair_up(wire);
            auto remotes = RemoteAccess::receive_all(peer, wire);
            EXPECT_TRUE(remotes[0].holds_pattern(WindowSet::size, WindowSet::seed));
            wire.signal();
            const auto is_told = [&] { return peer.failures() > index; };
            index % 2 == 0 ? peer.progress_until(is_told) : peer.sleep_until(is_told);
            for (RemoteAccess& remote : remotes) {
                Blob local(64 * KiB);
                EXPECT_NE(remote.finish(Verb::put, all_of(local)), UCS_OK);
            }
            settle(peer);
            EXPECT_EQ(peer.failures(), index + 1);
            remotes.clear();
            peer.close_endpoint();
            ::kill(pid, SIGKILL);
            take_logs();
        }
        peer.progress_until(
            [] { return count_connections() == 0 && count_mappings("zipc-windows") == 1; });
    };
    run(job);
}

TEST_F(Departure, EndpointOutsidePeerFailureModeLosesItsPeerInSilence)
{
    const auto goes = [](const Wire& wire) {
        const UcpSession session;
        session.flush(session.pair_up(wire));
        session.meet(wire);
    };
    run_pair(goes, [](const Wire& wire) {
        Peer peer(Api::ucp, UCP_ERR_HANDLING_MODE_NONE);
        peer.party().pair_up(wire);
        peer.meet(wire);
        wire.wait_for_exit();
        settle(peer);
        peer.progress_until([] { return count_connections() == 0; });
    });
}

// One operation under way. Once it has ended, its buffer gets a pattern that nothing may change.
struct PostedOperation : CountedCompletion {
    PostedOperation(Verb its_verb, std::size_t size) : verb(its_verb), buffer(size)
    {
        func = [](uct_completion_t* self) {
            auto& operation = *static_cast<PostedOperation*>(self);
            ++operation.runs;
            EXPECT_TRUE(operation.status != UCS_OK || operation.verb != Verb::get ||
                        holds(all_of(operation.buffer), WindowSet::seed));
            fill(all_of(operation.buffer), 1);
        };
    }

    Verb verb;
    Blob buffer;
};

// Gets read the first half of a window, and the rest write to the second.
class Traffic {
public:
    Traffic(Peer& peer, const Wire& wire, unsigned seed)
        : peer_(peer), remotes_(RemoteAccess::receive_all(peer, wire)), random_(seed)
    {
    }

    // A burst of operations, which are then waited for. False if any has failed.
    bool burst()
    {
        expect_untouched();
        posted_.clear();
        RemoteAccess& remote = remotes_[random_() % remotes_.size()];
        for (unsigned count = 0; count < 8; ++count) {
            auto verb = static_cast<Verb>(random_() % 4);
            verb = verb != Verb::fetch_and_add || peer_.has_atomics() ? verb : Verb::get;
            const std::array<std::size_t, 4> sizes{8, 3000, 40 * KiB, MiB};
            PostedOperation& operation =
                posted_.emplace_back(verb, verb <= Verb::get ? sizes[random_() % 4] : 8);
            remote.start(verb, all_of(operation.buffer), verb == Verb::get ? 0 : MiB, operation);
        }
        const auto all = [&](const auto& is) {
            return std::all_of(posted_.begin(), posted_.end(), is);
        };
        peer_.progress_until(
            [&] { return all([](const PostedOperation& one) { return one.runs != 0; }); });
        return all([](const PostedOperation& one) { return one.status == UCS_OK; });
    }

    void expect_untouched()
    {
        for (PostedOperation& operation : posted_) {
            EXPECT_EQ(operation.runs, 1);
            EXPECT_TRUE(holds(all_of(operation.buffer), 1));
        }
    }

private:
    Peer& peer_;
    std::deque<RemoteAccess> remotes_;
    std::mt19937 random_;
    std::deque<PostedOperation> posted_;
};

void offer_windows(Api api, const Wire& wire, bool polls)
{
    wire.wait();
    Peer peer(api);
    wire.send_value(::getpid());
    peer.party().pair_up(wire);
    const WindowSet windows(peer);
    windows.offer(wire);
    peer.wait(wire);
    polls ? peer.party().spin_for(wire) : wire.wait();
}

// Gives the owner's pid.
pid_t receive_windows(Peer& peer, const Wire& wire)
{
    wire.signal();
    const auto pid = wire.receive_value<pid_t>();
    peer.party().pair_up(wire);
    return pid;
}

TEST_P(Death, OwnerKilledUnderTrafficEndsEachOperationOnceWhileAnotherCarriesOn)
{
    Job job;
    job.spokes = 13;
    job.spoke = [](const Wire& wire, std::size_t index) {
        offer_windows(GetParam(), wire, index % 3 != 0);
    };
    job.hub = [](const std::vector<Wire>& wires) {
        Peer peer(GetParam());
        receive_windows(peer, wires[0]);
        auto bystander = peer.party().reach(Offer::receive(wires[0]));
        Blob local(WindowSet::size);
        must(bystander->get(all_of(local), 0));
        wires[0].signal();
        for (unsigned round = 1; round < wires.size(); ++round) {
            SCOPED_TRACE(round);
            const pid_t victim = receive_windows(peer, wires[round]);
            {
                Traffic traffic(peer, wires[round], round);
                EXPECT_TRUE(traffic.burst());
                wires[round].signal();
                std::thread killer([&] {
                    std::this_thread::sleep_for(mix(5, round) % 20'000 * 1us);
                    ::kill(victim, SIGKILL);
                });
                spin_until([&] { return !traffic.burst(); });
                killer.join();
                wires[round].wait_for_exit();
                peer.progress_until([&] { return peer.failures() == round; });
                traffic.expect_untouched();
            }
            peer.close_endpoint();
            take_logs();
            local.assign(WindowSet::size, {});
            EXPECT_EQ(bystander->get(all_of(local), 0), UCS_OK);
            EXPECT_TRUE(holds(all_of(local), WindowSet::seed));
        }
        EXPECT_EQ(peer.failures(), wires.size() - 1);
        wires[0].signal();
    };
    run(job);
}

TEST_P(Death, InitiatorKilledUnderTrafficLeavesTheOwnerWholeAndHoldingNothing)
{
    Job job;
    job.spokes = 8;
    job.spoke = [](const Wire& wire, std::size_t index) {
        wire.wait();
        Peer peer(GetParam());
        wire.send_value(::getpid());
        peer.party().pair_up(wire);
        Traffic traffic(peer, wire, index);
        const auto goes_well = [&] { return traffic.burst() && !HasFailure(); };
        for (wire.send_value(goes_well()); goes_well();) {
        }
        ADD_FAILURE() << "an operation failed";
        leave();  // At once, or the kill would hide it.
    };
    job.hub = [](const std::vector<Wire>& wires) {
        Peer peer(GetParam());
        const WindowSet windows(peer);
        std::optional<std::size_t> descriptors;
        for (unsigned round = 0; round < wires.size(); ++round) {
            const pid_t victim = receive_windows(peer, wires[round]);
            windows.offer(wires[round]);
            peer.progress_until([&] { return wires[round].has_input(); });
            EXPECT_TRUE(wires[round].receive_value<bool>());
            for (auto polls = mix(6, round) % 20'000; polls != 0; --polls) {
                peer.party().progress();
            }
            ::kill(victim, SIGKILL);
            peer.progress_until([&] { return peer.failures() == round + 1; });
            peer.close_endpoint();
            wires[round].wait_for_exit();
            peer.progress_until(
                [] { return count_connections() == 0 && count_mappings("zipc-windows") == 1; });
            descriptors = descriptors.value_or(count_descriptors());
            spin_until([&] { return count_descriptors() <= *descriptors; });
        }
        take_logs();
        for (const auto& window : windows.windows) {
            EXPECT_TRUE(holds(window->bytes.slice(0, MiB), WindowSet::seed));
        }
    };
    run(job);
}

TEST_P(Death, OwnerStoppedForLongerThanTheTimeoutIsNotTakenForDead)
{
    const auto owner = [](const Wire& wire) { offer_windows(GetParam(), wire, true); };
    run_pair(owner, [](const Wire& wire) {
        set_variable("UCX_ZIPC_TIMEOUT", "1s");
        Peer peer(GetParam());
        const pid_t pid = receive_windows(peer, wire);
        Traffic traffic(peer, wire, 1);
        EXPECT_TRUE(traffic.burst());
        wire.signal();
        std::atomic<bool> is_over{false};
        std::thread debugger([&] {
            for (const auto pause : {2ms, 30ms, 1100ms, 1ms, 5ms, 1ms, 9ms, 1ms}) {
                std::this_thread::sleep_for(3ms);
                ::kill(pid, SIGSTOP);
                std::this_thread::sleep_for(pause);
                ::kill(pid, SIGCONT);
            }
            is_over = true;
        });
        while (!is_over) {
            EXPECT_TRUE(traffic.burst());
        }
        debugger.join();
        EXPECT_EQ(peer.failures(), 0);
        wire.signal();
    });
}

TEST_F(Departure, RendezvousThatWasNeverReceivedEndsWithItsReceiver)
{
    const auto receiver = [](const Wire& wire) {
        Peer peer(Api::ucp);
        peer.party().pair_up(wire);
        peer.wait(wire);
        crash();
    };
    run_pair(receiver, [](const Wire& wire) {
        Peer peer(Api::ucp);
        peer.party().pair_up(wire);
        peer.ucp->session.flush(peer.ucp->ep);
        Blob message(MiB);
        const ucp_request_param_t plain{};
        auto* request = ucp_tag_send_nbx(peer.ucp->ep, message.data(), MiB, 0, &plain);
        wire.signal();
        EXPECT_EQ(peer.ucp->session.finish(request), UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(peer.failures(), 1);
        take_logs();
    });
}

TEST_F(Departure, LastMessagesComeBeforeTheErrorHandlerHoweverSeldomProgressIsCalled)
{
    constexpr unsigned sent = 250;
    const auto sender = [](const Wire& wire) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        Blob message(8);
        for (unsigned count = 0; count < sent; ++count) {
            must(send_message(ep, all_of(message), Layout::short_));
        }
        crash();
    };
    run_pair(sender, [&](const Wire& wire) {
        UctSession session;
        unsigned heard = 0;
        std::optional<unsigned> heard_before_failure;
        session.on_message = [&](Bytes) { ++heard; };
        session.on_failure = [&](uct_ep_h, ucs_status_t) { heard_before_failure = heard; };
        session.pair_up(wire);
        wire.wait_for_exit();
        session.progress_until([&] {
            std::this_thread::sleep_for(25ms);
            return heard_before_failure.has_value();
        });
        EXPECT_EQ(*heard_before_failure, sent);
    });
}

TEST_F(Departure, SenderThatStallsAsItWakesASleeperDoesNotSilenceAnother)
{
    Job job;
    job.spokes = 2;
    job.spoke = [](const Wire& wire, std::size_t index) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        if (index == 0) {
            interpose({SYS_sendto}, [&](const seccomp_data& call) {
                if (call.args[4] == 0) {
                    return 0;  // With no address, it is no wakeup.
                }
                wire.signal();
                wire.wait_for_exit();
                leave();
                return 0;
            });
        }
        wire.wait();
        Blob message(8);
        must(send_message(ep, all_of(message), Layout::short_));
        wire.wait_for_exit();
    };
    job.hub = [](const std::vector<Wire>& wires) {
        UctSession session;
        session.on_message = [](Bytes) {};
        session.pair_up(wires[0]);
        session.pair_up(wires[1]);
        session.progress_until([&] { return !session.sleep(20ms); });
        wires[0].meet();
        wires[1].signal();
        pollfd alarm{-1, POLLIN, 0};
        must(uct_iface_event_fd_get(session.iface, &alarm.fd));
        EXPECT_EQ(::poll(&alarm, 1, 20'000), 1);
    };
    run(job);
}

TEST_F(Departure, CancelledPutToAStoppedOwnerNeverLands)
{
    const auto owner = [](const Wire& wire) { offer_windows(Api::uct, wire, false); };
    run_pair(owner, [](const Wire& wire) {
        Peer peer(Api::uct);
        const pid_t pid = receive_windows(peer, wire);
        auto remotes = RemoteAccess::receive_all(peer, wire);
        wire.signal();
        stop_process(pid);
        PostedOperation add(Verb::fetch_and_add, 8);
        PostedOperation put(Verb::put, 100);  // Behind a request, it is one too.
        remotes[1].start(add.verb, all_of(add.buffer), 0, add);
        remotes[1].start(put.verb, all_of(put.buffer), 8, put);
        uct_ep_flush(peer.uct->ep, UCT_FLUSH_FLAG_CANCEL, nullptr);
        peer.progress_until([&] { return put.came_once_with(UCS_ERR_CANCELED); });
        ::kill(pid, SIGCONT);
        EXPECT_TRUE(remotes[1].holds_pattern(WindowSet::size, WindowSet::seed));
        wire.signal();
    });
}

TEST_F(Departure, PostedAtomicLandsThoughItsSummonsWasLostToAStoppedOwnersFullSocket)
{
    constexpr std::size_t count = 400;
    const auto owner = [](const Wire& wire) {
        UctSession session;
        wire.send_value(::getpid());
        session.pair_up(wire);
        std::list<UctWindow> windows;
        while (windows.size() < count) {
            windows.emplace_back(session, Backing::registered, 128 * KiB).offer().send(wire);
        }
        const auto* word = reinterpret_cast<std::uint64_t*>(windows.back().bytes().data);
        spin_until([&] { return __atomic_load_n(word, __ATOMIC_RELAXED) == 1; });
        wire.signal();
    };
    run_pair(owner, [](const Wire& wire) {
        UctSession session;
        const auto pid = wire.receive_value<pid_t>();
        uct_ep_h ep = session.pair_up(wire);
        std::list<UctRemote> remotes;
        while (remotes.size() < count) {
            remotes.emplace_back(session, ep, Offer::receive(wire));
        }
        stop_process(pid);
        Blob local(128 * KiB);
        for (const UctRemote& remote : remotes) {  // Reuse has each window inquired about.
            must(remote.get(all_of(local)));
            must(remote.get(all_of(local)));
        }
        const UctRemote& last = remotes.back();
        must(uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_ADD, 1, last.address, last.key.rkey));
        ::kill(pid, SIGCONT);
        wire.wait();
    });
}

TEST_F(Departure, RestartedPeerIsANewPeerAtTheSameAddresses)
{
    Job job;
    job.spokes = 2;
    job.spoke = [](const Wire& wire, std::size_t) { offer_windows(Api::uct, wire, false); };
    job.hub = [](const std::vector<Wire>& wires) {
        Peer peer(Api::uct);
        const pid_t first = receive_windows(peer, wires[0]);
        UctRemote old(peer.uct->session, peer.uct->ep, Offer::receive(wires[0]));
        ::kill(first, SIGKILL);
        peer.progress_until([&] { return peer.failures() == 1; });
        receive_windows(peer, wires[1]);
        auto remotes = RemoteAccess::receive_all(peer, wires[1]);
        old.ep = peer.uct->ep;
        Blob zeros(KiB);
        EXPECT_EQ(old.put(all_of(zeros)), UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(logged_once("another process"));
        EXPECT_TRUE(remotes[0].holds_pattern(WindowSet::size, WindowSet::seed));
        wires[1].signal();
        wires[1].signal();
    };
    run(job);
}

// The pid changes hands after every check, just before the system call.
TEST_F(Departure, NothingIsWrittenIntoAProcessThatTookOverThePid)
{
    if (!has_namespaces()) {
        GTEST_SKIP() << no_namespaces;
    }
    const auto scenario = [] {
        Blob window = pattern(KiB, 1);
        const auto start_child = [&](const std::function<void()>& prepare) {
            const pid_t pid = ::fork();
            if (pid == 0) {
                prepare();
                ::raise(SIGSTOP);
                ::_exit(holds(all_of(window), 1) ? 0 : 1);
            }
            ::waitpid(pid, nullptr, WUNTRACED);
            return pid;
        };
        const auto end_of = [](pid_t pid) {
            int status = -1;
            ::kill(pid, SIGCONT);
            ::waitpid(pid, &status, 0);
            return WEXITSTATUS(status);
        };
        const auto overwrite = [&](const ProcessMemory& memory) {
            Blob zeros(KiB);
            ProcessMemory::Gather gather(memory, Direction::put);
            gather.add({all_of(zeros), address_of(window.data())});
            return gather.finish();
        };
        constexpr ProcessId id{0x123456789abcdef};
        const Address identity_page = address_of(make_identity_page(id)->data());
        std::optional<Result<Mapping>> kept;
        const pid_t owner = start_child([&] { kept = make_identity_page(id); });
        const ProcessMemory memory(owner, identity_page, id);
        ASSERT_EQ(memory.probe(), 0);
        EXPECT_EQ(overwrite(memory), 0);
        EXPECT_EQ(end_of(owner), 1);

        std::ofstream("/proc/sys/kernel/ns_last_pid") << owner - 1;
        ASSERT_EQ(start_child([] {}), owner);
        EXPECT_EQ(overwrite(memory), EFAULT);
        EXPECT_EQ(end_of(owner), 0);
    };
    run_alone([&] { run_in_namespaces(CLONE_NEWUSER | CLONE_NEWPID, scenario); });
}

}  // namespace
}  // namespace zipc::test
