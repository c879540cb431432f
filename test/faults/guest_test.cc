// The process is the application's: it forks, takes signals, exits, unloads UCX and shares cores.

#include "faults/peer.h"
#include "support/logs.h"
#include "support/shell.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

namespace zipc::test {
namespace {

class Guest : public ByApi {
protected:
    // Both sides call `prepare` before they open UCX, and `interlude` between transfers.
    void work_with(const std::function<void()>& prepare, const std::function<void()>& interlude)
    {
        const auto either = [&](const Wire& wire) {
            prepare();
            {
                Peer peer(GetParam());
                peer.party().pair_up(wire);
                work_both_ways(peer, wire, interlude);
                EXPECT_EQ(peer.failures(), 0);
                wire.meet();
            }
            EXPECT_TRUE(shows_the_work(counters()));
            leave();
        };
        run_pair(either, either);
    }
};
using InProcess = ProcessTest;
INSTANTIATE_TEST_SUITE_P(, Guest, ByApi::both(), ByApi::name);

int status_of_child(const std::function<void()>& body)
{
    std::fflush(nullptr);
    const pid_t child = ::fork();
    if (child == 0) {
        EXPECT_NO_THROW(body());
        leave();
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    return status;
}

// It does not allocate: under ASan, a busy thread may have held the allocator's lock at the fork.
void exit_with_whether_a_ring_is_mapped()
{
    static std::array<char, MiB> maps;
    const int file = ::open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    std::size_t size = 0;
    for (ssize_t more = 0; (more = ::read(file, &maps.at(size), maps.size() - 1 - size)) > 0;) {
        size += static_cast<std::size_t>(more);
    }
    const std::string_view text(maps.data(), size);
    ::_exit(size == 0 || text.find("zipc-worker") != std::string_view::npos ? 1 : 0);
}

TEST_P(Guest, ForksAndCommandsBetweenTransfersDisturbNothing)
{
    work_with([] {},
              [] {
                  EXPECT_EQ(std::system("true"), 0);
                  EXPECT_EQ(status_of_child(exit_with_whether_a_ring_is_mapped), 0);
              });
}

TEST_F(InProcess, NoDescriptorSurvivesExec)
{
    const auto either = [this](const Wire& wire) {
        const auto inherited = [] {
            std::string numbers;
            for (int number = 0; number < 1024; ++number) {
                numbers += ::fcntl(number, F_GETFD) == 0 ? std::to_string(number) + ' ' : "";
            }
            return numbers;
        };
        const std::string before = inherited();
        set_variable("UCX_ZIPC_DIR", scratch());
        Peer peer(Api::uct);
        peer.party().pair_up(wire);
        work_both_ways(peer, wire, [&] { EXPECT_EQ(inherited(), before); });
    };
    run_pair(either, either);
}

TEST_F(InProcess, ForkedChildIsRefusedWhatItInheritedAndOpensItsOwn)
{
    run_alone([] {
        UctSession session;
        const UctWindow window(session, Backing::registered, KiB);
        fill(window.bytes(), 1);
        const UctAddress parent = session.address();
        const Offer offer = window.offer();
        UctRemote remote(session, session.connect(parent), offer);
        const auto child = [&] {
            Blob zeros(64);
            uct_ep_h ep = nullptr;
            std::byte* pointer = nullptr;
            for (const Layout layout : all_layouts) {
                EXPECT_EQ(remote.start_put(all_of(zeros), 0, layout), UCS_ERR_INVALID_PARAM);
                EXPECT_EQ(remote.start_get(all_of(zeros), 0, layout), UCS_ERR_INVALID_PARAM);
                EXPECT_EQ(send_message(remote.ep, all_of(zeros), layout), UCS_ERR_INVALID_PARAM);
            }
            EXPECT_EQ(remote.pointer(0, &pointer), UCS_ERR_INVALID_PARAM);
            EXPECT_THROW(window.offer(), std::runtime_error);
            EXPECT_EQ(session.try_connect(parent, &ep), UCS_ERR_INVALID_PARAM);
            EXPECT_TRUE(logged_once("open UCX anew"));

            UctSession own;
            remote.ep = own.connect(parent);
            EXPECT_EQ(remote.start_put(all_of(zeros), 0, Layout::short_), UCS_ERR_INVALID_PARAM);
            EXPECT_TRUE(logged_once("key"));
            EXPECT_TRUE(UctRemote(own, remote.ep, offer).holds_pattern(KiB, 1));
        };
        ::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        EXPECT_EQ(status_of_child(child), 0);
        EXPECT_TRUE(remote.holds_pattern(KiB, 1));
    });
}

// The child inherits UCP's table of event descriptors.
TEST_F(InProcess, ForkedChildOpensUcpAnewAndSharesWhatZipcAllocated)
{
    run_alone([this] {
        UcpParty parent;
        const auto window = parent.expose(WindowKind::allocated, KiB);
        fill(window->bytes, 1);
        const Blob address = parent.session.address();
        const auto child = [&] {
            {
                UcpParty own;
                own.ep = own.session.connect(address);
                Blob local(KiB);
                const UcpRemote remote(own.session, own.ep, window->offer);
                must(remote.get(all_of(local)));
                EXPECT_TRUE(holds(all_of(local), 1));
            }
            EXPECT_EQ(counters().at("get_bytes"), KiB);
            fill(window->bytes, 2);
        };
        EXPECT_EQ(status_of_child(child), 0);
        EXPECT_TRUE(holds(window->bytes, 2));
    });
}

// The C library flushes streams after every destructor has run, so a stream can stall the exit
// there.
TEST_F(InProcess, PeerThatLeavesAfterLibucsHasShutDownAbortsNothing)
{
    const auto leaving_last = [](const Wire& wire) {
        UcpParty party;
        party.pair_up(wire);
        cookie_io_functions_t stall{};
        stall.write = [](void* peer, const char*, std::size_t size) {
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
            const std::size_t wakeups = count_wakeups("async");
            const std::clock_t start = std::clock();
            static_cast<const Wire*>(peer)->signal();
            static_cast<const Wire*>(peer)->wait_for_exit();
            std::this_thread::sleep_for(std::chrono::milliseconds(100));
            // Once woken, that thread reads libucs's freed table. It mostly spins, and seldom
            // aborts.
            if (count_wakeups("async") != wakeups || std::clock() - start > CLOCKS_PER_SEC / 40) {
                ::_exit(EXIT_FAILURE);
            }
            return static_cast<ssize_t>(size);
        };
        // A worker with no endpoint leaves its event descriptor to the async thread.
        const UcpParty idle;
        std::fputc('x', ::fopencookie(const_cast<Wire*>(&wire), "w", stall));
        std::exit(EXIT_SUCCESS);
    };
    if (has_sanitizer) {
        GTEST_SKIP() << "the sanitizer takes UCP's registrations for leaks";
    }
    run_pair(leaving_last, [](const Wire& wire) {
        UcpParty party;
        party.pair_up(wire);
        wire.wait();
    });
}

TEST_F(InProcess, DescriptorsAreAsManyAsTheManualSays)
{
    run_alone([] {
        static_cast<void>(find_component("zipc"));
        const std::size_t at_first = count_descriptors();
        UctSession first;
        const std::size_t with_one_worker = count_descriptors();
        const UctSession second;
        const std::size_t for_a_worker = count_descriptors() - with_one_worker;
        EXPECT_EQ(for_a_worker, 4U);
        EXPECT_LE(with_one_worker - at_first - for_a_worker, 9U);
        const auto taken_by = [](const auto& step) {
            const std::size_t before = count_descriptors();
            step();
            return count_descriptors() - before;
        };
        std::optional<UctWindow> allocation;
        EXPECT_EQ(taken_by([&] { allocation.emplace(first, Backing::allocated, KiB); }), 1U);
        const std::size_t unconnected = count_descriptors();
        first.connect(second.address());
        first.connect(second.address());
        spin_until([&] { return count_descriptors() == unconnected; });
    });
}

TEST_F(InProcess, NoSignalHandlerIsInstalled)
{
    run_alone([] {
        const auto caught = [] {
            const std::string status = read_file("/proc/self/status");
            const std::uint64_t all =
                std::stoull(status.substr(status.find("SigCgt:") + 7), nullptr, 16);
            return all & ~(std::uint64_t{3} << 31U);  // The C library takes two for its threads.
        };
        const std::uint64_t before = caught();
        UctSession session;
        const UctWindow window(session, Backing::allocated, 4 * MiB);
        fill(window.bytes(), 1);
        EXPECT_TRUE(UctRemote(session, session.connect(session.address()), window.offer())
                        .holds_pattern(4 * MiB, 1));
        EXPECT_EQ(caught(), before);
    });
}

TEST_P(Guest, DeathIsSeenThoughAForkedChildLivesOn)
{
    const auto parent = [](const Wire& wire) {
        Peer peer(GetParam());
        peer.party().pair_up(wire);
        peer.swap_messages(8);
        peer.wait(wire);
        if (::fork() == 0) {
            wire.wait_for_exit();
            ::_exit(0);
        }
        crash();
    };
    run_pair(parent, [](const Wire& wire) {
        Peer peer(GetParam());
        peer.party().pair_up(wire);
        peer.swap_messages(8);
        wire.signal();
        peer.sleep_until([&] { return peer.failures() == 1; });
        take_logs();
    });
}

std::atomic<unsigned> signals_taken{0};
std::atomic<unsigned> signals_on_zipcs_threads{0};

void take_signals_all_the_time()
{
    struct sigaction action {};  // With no SA_RESTART.
    action.sa_handler = [](int) {
        std::array<char, 16> thread{};
        ::prctl(PR_GET_NAME, thread.data());
        ++(std::strncmp(thread.data(), "zipc-", 5) == 0 ? signals_on_zipcs_threads : signals_taken);
    };
    ::sigaction(SIGALRM, &action, nullptr);
    const itimerval often{{0, 100}, {0, 100}};
    ::setitimer(ITIMER_REAL, &often, nullptr);
}

TEST_P(Guest, StreamOfSignalsInterruptsNothingAndNeverReachesOurThreads)
{
    work_with(take_signals_all_the_time, [] {
        // Any thread that would take them has its chance now.
        sigset_t alarm{};
        ::sigaddset(&alarm, SIGALRM);
        ::pthread_sigmask(SIG_BLOCK, &alarm, nullptr);
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
        ::pthread_sigmask(SIG_UNBLOCK, &alarm, nullptr);
        EXPECT_GT(signals_taken, 0);
        EXPECT_EQ(signals_on_zipcs_threads, 0);
    });
}

TEST_P(Guest, WritesToAClosedStandardStreamReachNoSharedMemory)
{
    work_with([] { ::close(STDIN_FILENO); },
              [] {
                  std::array<char, PATH_MAX> file{};
                  const bool is_open = ::readlink("/proc/self/fd/0", file.data(), file.size()) > 0;
                  EXPECT_FALSE(is_open && std::strstr(file.data(), "memfd:zipc-") != nullptr);
              });
}

TEST_F(InProcess, OwnerWhoseMainThreadHasEndedIsStillReached)
{
    const auto owner = [](const Wire& wire) {
        static Peer peer(Api::uct);
        peer.party().pair_up(wire);
        static const WindowSet windows(peer);
        wire.send_value(::getpid());
        windows.offer(wire);
        std::thread([wire] { wire.wait(), leave(); }).detach();
        ::syscall(SYS_exit, 0);
    };
    run_pair(owner, [](const Wire& wire) {
        Peer peer(Api::uct);
        peer.party().pair_up(wire);
        const std::string stat = "/proc/" + std::to_string(wire.receive_value<pid_t>()) + "/stat";
        spin_until([&] { return read_file(stat).find(") Z ") != std::string::npos; });
        for (RemoteAccess& remote : RemoteAccess::receive_all(peer, wire)) {
            EXPECT_TRUE(remote.holds_pattern(WindowSet::size, WindowSet::seed));
        }
        wire.signal();
    });
}

TEST_P(Guest, ExitWithEverythingOpenAndPeersAtWorkIsQuiet)
{
    const auto owner = [](const Wire& wire) {
        set_variable("UCX_ZIPC_HELPERS", "1");
        Peer peer(GetParam());
        peer.party().pair_up(wire);
        work_both_ways(peer, wire);
        const WindowSet windows(peer);
        windows.offer(wire);
        wire.wait();
        std::exit(HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
    };
    run_pair(owner, [](const Wire& wire) {
        Peer peer(GetParam());
        peer.party().pair_up(wire);
        work_both_ways(peer, wire);
        auto remotes = RemoteAccess::receive_all(peer, wire);
        wire.signal();
        Blob word(8);
        const Verb verb = peer.has_atomics() ? Verb::fetch_and_add : Verb::get;
        spin_until([&] { return remotes[1].finish(verb, all_of(word)) != UCS_OK; });
        take_logs();
    });
}

TEST_F(InProcess, UcxMayBeUnloadedAndLoadedAgain)
{
    const Output output = run_shell(scratch(), R"(
        cat >guest.py <<'END'
import ctypes, _ctypes, os, sys
for _ in range(3):
    ucp = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
    major, minor, patch = (ctypes.c_uint() for _ in range(3))
    ucp.ucp_get_version(*map(ctypes.byref, (major, minor, patch)))
    context, tags_only = ctypes.c_void_p(), (ctypes.c_uint64 * 16)(1, 1)
    assert ucp.ucp_init_version(major, minor, tags_only, None, ctypes.byref(context)) == 0
    assert "zipc-windows" in open("/proc/self/maps").read()
    ucp.ucp_cleanup(context)
    _ctypes.dlclose(ucp._handle)
    assert "zipc-windows" not in open("/proc/self/maps").read()
if os.fork() == 0:
    os._exit(0)
print("child", os.wait()[1])
END
        ucp=$(ldd "$TOOLS_OF_UCX/ucx_info" | awk '/libucp/ { print $3 }')
        ASAN_OPTIONS=detect_leaks=0 UCX_TLS=zipc,self "$ZIPC" run --quiet python3 guest.py "$ucp")");
    EXPECT_EQ(output.text, "child 0\n");
    EXPECT_EQ(output.exit_code, 0);
}

TEST_P(Guest, SixteenRanksShareOneCore)
{
    const auto pin = [core = ::sched_getcpu()] {
        cpu_set_t one{};
        CPU_SET(core, &one);
        ASSERT_EQ(::sched_setaffinity(0, sizeof(one), &one), 0);
    };
    constexpr std::uint64_t additions = 50;
    Job job;
    job.spokes = 15;
    job.spoke = [&](const Wire& wire, std::size_t) {
        pin();
        {
            Peer peer(GetParam(), UCP_ERR_HANDLING_MODE_NONE);
            peer.party().pair_up(wire);
            auto remotes = RemoteAccess::receive_all(peer, wire);
            Blob word(8);
            for (RemoteAccess& remote : remotes) {
                EXPECT_TRUE(remote.holds_pattern(MiB, WindowSet::seed));
                for (std::uint64_t done = 0; done < additions; ++done) {
                    must(remote.finish(Verb::fetch_and_add, all_of(word), MiB));
                }
            }
            wire.meet();
        }
        EXPECT_EQ(counters().at("atomics"), additions * all_window_kinds.size());
    };
    job.hub = [&](const std::vector<Wire>& wires) {
        pin();
        Peer peer(GetParam(), UCP_ERR_HANDLING_MODE_NONE);
        const WindowSet windows(peer);
        const auto sum_in = [](const auto& window) {
            return *reinterpret_cast<std::uint64_t*>(window->bytes.data + MiB);
        };
        const std::uint64_t start = sum_in(windows.windows[0]);
        for (const Wire& wire : wires) {
            peer.party().pair_up(wire);
            windows.offer(wire);
        }
        for (const Wire& wire : wires) {
            peer.wait(wire);
        }
        for (const auto& window : windows.windows) {
            EXPECT_EQ(sum_in(window), start + additions * wires.size());
        }
        for (const Wire& wire : wires) {
            wire.signal();
        }
    };
    run(job);
}

}  // namespace
}  // namespace zipc::test
