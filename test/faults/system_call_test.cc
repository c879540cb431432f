// A process fails, or is killed, at each of its system calls in turn.

#include "base/mapping.h"
#include "faults/interposer.h"
#include "faults/peer.h"
#include "support/logs.h"
#include "uct/abi.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <csignal>

namespace zipc::test {
namespace {

// All that zipc makes and that can fail.
const std::vector<long> fallible_calls{SYS_accept4,
                                       SYS_bind,
                                       SYS_clone,
                                       SYS_clone3,
                                       SYS_connect,
                                       SYS_epoll_create1,
                                       SYS_epoll_ctl,
                                       SYS_eventfd2,
                                       SYS_fcntl,
                                       SYS_fstatfs,
                                       SYS_ftruncate,
                                       SYS_getdents64,
                                       SYS_getrandom,
                                       SYS_getsockopt,
                                       SYS_listen,
                                       SYS_madvise,
                                       SYS_membarrier,
                                       SYS_memfd_create,
                                       SYS_mmap,
                                       SYS_newfstatat,
                                       SYS_openat,
                                       SYS_process_vm_readv,
                                       SYS_process_vm_writev,
                                       SYS_readlinkat,
                                       SYS_recvmsg,
                                       SYS_sched_getattr,
                                       SYS_sendmsg,
                                       SYS_setsockopt,
                                       SYS_socket,
                                       SYS_timerfd_create};

// Between two of these, a peer cannot tell where the other has got to.
const std::vector<long> visible_calls{SYS_accept4,          SYS_connect,           SYS_listen,
                                      SYS_process_vm_readv, SYS_process_vm_writev, SYS_sendmsg,
                                      SYS_timerfd_settime};

// A sanitizer's own mappings must not fail, nor those of the callback queue before UCX 1.16.
bool may_fail(const seccomp_data& call)
{
    return (!has_sanitizer && ZIPC_SINCE(16)) || call.nr != SYS_mmap ||
           (call.args[3] & MAP_ANONYMOUS) == 0;
}

class EachCall : public ByApi {
protected:
    // Has `subject` call arm(), and strikes at the first call after that, then in a new job at the
    // second, and so on until a job ends before the blow. Gives the number of blows.
    unsigned strike_each(const std::vector<long>& calls, const std::function<int()>& blow,
                         const Role& subject, const Role& partner)
    {
        const auto shared = SharedMemory::make("struck", sizeof(long), OnFork::keep);
        long& struck = shared->mapping.as<long>();
        unsigned turn = 0;
        do {
            struck = -1;
            arm = [&, left = ++turn] {
                interpose(calls, [&, left = left](const seccomp_data& call) mutable {
                    if (!may_fail(call) || --left != 0) {
                        return 0;
                    }
                    struck = call.nr;
                    return blow();
                });
            };
            run_pair(subject, partner);
            EXPECT_FALSE(HasFailure()) << "at call " << turn << ", number " << struck;
        } while (struck >= 0 && !HasFailure());
        return turn - 1;
    }

    std::function<void()> arm;
};
INSTANTIATE_TEST_SUITE_P(, EachCall, ByApi::both(), ByApi::name);
using EachUctCall = EachCall;

// A step may fail once, if it says why.
void try_twice(const std::function<void()>& step)
{
    try {
        step();
    } catch (const std::runtime_error&) {
        EXPECT_FALSE(take_logs().empty());
        step();
    }
}

// Each side is owner and initiator, with a window on every path.
void get_by_despite_a_failure(const Wire& wire, const UserMemory& shared)
{
    constexpr std::size_t size = 300 * KiB;
    std::optional<UctSession> session;
    try_twice([&] { session.emplace(); });
    session->on_failure = [](uct_ep_h, ucs_status_t) { ADD_FAILURE() << "a live peer was lost"; };
    const UctAddress address = session->swap_addresses(wire);
    uct_ep_h ep = nullptr;
    try_twice([&] { ep = session->connect(address); });
    std::list<UctWindow> windows;
    try_twice([&] { windows.emplace_back(*session, Backing::allocated, size); });
    windows.emplace_back(*session, Backing::registered, size);
    windows.emplace_back(*session, shared.bytes());
    for (const UctWindow& window : windows) {
        fill(window.bytes(), 1);
        window.offer().send(wire);
    }
    for (std::size_t index = 0; index < windows.size(); ++index) {
        UctRemote remote(*session, ep, Offer::receive(wire));
        if (std::byte* pointer = nullptr; index == 2 && remote.pointer(0, &pointer) == UCS_OK) {
            EXPECT_TRUE(holds({pointer, size}, 1));
        }
        EXPECT_TRUE(remote.holds_pattern(size, 1));
        Blob local = pattern(size, 2);
        must(remote.put(all_of(local)));
        must(uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_XOR, 0, remote.address, remote.key.rkey));
        must(remote.flush());
    }
    wire.meet();
    for (const UctWindow& window : windows) {
        EXPECT_TRUE(holds(window.bytes().slice(0, size), 2));
    }
    EXPECT_LE(take_logs().size(), 1);
}

TEST_F(EachUctCall, FailsInTurnAndNothingLeaksHangsOrArrivesWrong)
{
    const auto subject = [this](const Wire& wire) {
        const UserMemory shared(MemorySource::memfd, MiB);
        {
            const UctSession lets_ucx_make_its_own_calls;
        }
        arm();
        const auto descriptors = [] {
            int open = 0;
            for (int number = 0; number < 100; ++number) {
                open += ::lseek(number, 0, SEEK_CUR) >= 0 || errno != EBADF ? 1 : 0;
            }
            return open;
        };
        const int before = descriptors();
        get_by_despite_a_failure(wire, shared);
        EXPECT_EQ(descriptors(), before);
        take_logs();
        wire.send_value(::getpid());
        wire.wait();
        leave();
    };
    const auto partner = [this](const Wire& wire) {
        get_by_despite_a_failure(wire, UserMemory(MemorySource::memfd, MiB));
        const std::string maps = "/proc/" + std::to_string(wire.receive_value<pid_t>()) + "/maps";
        EXPECT_EQ(read_file(maps).find("memfd:zipc-"), std::string::npos) << read_file(maps);
        EXPECT_EQ(counters().at("put_bytes"), 900 * KiB);
        wire.signal();
    };
    EXPECT_GT(strike_each(
                  fallible_calls, [] { return ENOMEM; }, subject, partner),
              100);
}

TEST_P(EachCall, IsThePeersLastInTurnAndTheSurvivorIsToldOnceAndHoldsNothing)
{
    const auto subject = [this](const Wire& wire) {
        arm();
        Peer peer(GetParam());
        peer.party().pair_up(wire);
        work_both_ways(peer, wire);
        leave();
    };
    const auto survivor = [](const Wire& wire) {
        std::optional<Peer> open(GetParam());
        Peer& peer = *open;
        try {
            peer.party().pair_up(wire);
            work_both_ways(peer, wire);
        } catch (const std::runtime_error& error) {
            EXPECT_STRNE(error.what(), "waited in vain");
        }
        if (peer.has_endpoint()) {
            peer.progress_until([&] { return peer.failures() == 1; });
            peer.close_endpoint();
            peer.progress_until(
                [] { return count_connections() == 0 && count_mappings("zipc-windows") == 1; });
            EXPECT_EQ(peer.failures(), 1);
        }
        open.reset();
        take_logs();
    };
    // The count varies, since a copy that is pipelined makes no call.
    EXPECT_GT(strike_each(
                  visible_calls, [] { return ::kill(::getpid(), SIGKILL); }, subject, survivor),
              15);
}

}  // namespace
}  // namespace zipc::test
