// GPU memory when peers die, stop, fork, live in containers or run short of descriptors.

#include "cuda/gpu_test.h"
#include "support/completion.h"
#include "support/logs.h"
#include "support/namespaces.h"
#include "support/restrictions.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

namespace zipc::test {
namespace {

class GpuFaults : public GpuTest {
protected:
    static constexpr std::size_t size = 2 * MiB;

    static Role exposing_until_killed(GpuMemory kind)
    {
        return [=](const Wire& wire) {
            const GpuPeer peer(wire);
            const Exposed exposed(peer, wire, size, 1, kind);
            wire.send_value(::getpid());
            wire.wait();
        };
    }
};

TEST_F(GpuFaults, IdleEndpointIsToldOnceOfAnExitExecOrKillWhetherItPollsOrSleeps)
{
    const std::array<void (*)(), 4> ends{[] {}, leave, crash,
                                         [] { ::execlp("true", "true", nullptr); }};
    for (std::size_t index = 0; index < 2 * ends.size(); ++index) {
        const auto owner = [&](const Wire& wire) {
            const GpuPeer peer(wire);
            const Exposed exposed(peer, wire, size, 1);
            wire.wait();
            ends[index / 2]();
        };
        run_pair(owner, [&](const Wire& wire) {
            GpuPeer peer(wire);
            unsigned failures = 0;
            peer.session.on_failure = [&](uct_ep_h, ucs_status_t) { ++failures; };
            EXPECT_TRUE(remote_holds(peer.session, peer.receive_window(wire), size, 1));
            wire.signal();
            const auto is_told = [&] { return failures != 0; };
            index % 2 == 0 ? peer.session.progress_until(is_told)
                           : peer.session.sleep_until(is_told);
            peer.session.progress_until([] { return spy::live_imports() == 0; });
            must(uct_ep_check(peer.ep, 0, nullptr));
            uct_worker_progress(peer.session.worker);
            EXPECT_EQ(failures, 1);
        });
    }
}

TEST_F(GpuFaults, OwnerKilledWithCopiesQueuedEndsEachOnceAndOnlyWhenItHasDrained)
{
    for (const GpuMemory kind : shareable_kinds) {
        run_pair(exposing_until_killed(kind), [](const Wire& wire) {
            GpuPeer peer(wire);
            unsigned failures = 0;
            peer.session.on_failure = [&](uct_ep_h, ucs_status_t) { ++failures; };
            const UctRemote remote = peer.receive_window(wire);
            const GpuBuffer local(size);
            std::array<CountedCompletion, 8> endings;
            spy::hold_copies(true);
            for (CountedCompletion& ending : endings) {
                EXPECT_EQ(remote.start_get(local.bytes(), 0, Layout::zcopy, &ending),
                          UCS_INPROGRESS);
            }
            ::kill(wire.receive_value<pid_t>(), SIGKILL);
            wire.wait_for_exit();
            must(uct_ep_check(peer.ep, 0, nullptr));
            uct_worker_progress(peer.session.worker);
            EXPECT_EQ(endings[0].runs + failures, 0);
            spy::hold_copies(false);
            peer.session.progress_until([&] { return failures != 0 && spy::live_imports() == 0; });
            for (const CountedCompletion& ending : endings) {
                EXPECT_TRUE(ending.came_once_with(UCS_ERR_CONNECTION_RESET));
            }
            EXPECT_EQ(failures, 1);
        });
    }
}

TEST_F(GpuFaults, UcpTransfersEndAndTheHandlerRunsOnceWhenTheOwnerIsKilledAtAnyTime)
{
    if (!ucp_has_gpu_rma) {
        GTEST_SKIP() << no_gpu_rma;
    }
    if (abi::ucp_cannot_fail_gets) {
        GTEST_SKIP() << emulated_gets;
    }
    for (unsigned round = 0; round < 6; ++round) {
        const auto owner = [&](const Wire& wire) {
            const Gpu gpu;
            UcpSession session;
            session.error_mode = UCP_ERR_HANDLING_MODE_PEER;
            static_cast<void>(session.pair_up(wire));
            const GpuBuffer buffer(size, shareable_kinds[round % 2]);
            gpu_fill(buffer.bytes(), 1);
            const UcpWindow window(session, buffer.bytes());
            window.offer().send(wire);
            session.wait(wire);
            std::this_thread::sleep_for(std::chrono::microseconds(mix(8, round) % 5000));
            crash();
        };
        run_pair(owner, [this](const Wire& wire) {
            {
                const Gpu gpu;
                UcpSession session;
                session.error_mode = UCP_ERR_HANDLING_MODE_PEER;
                ucp_ep_h ep = session.pair_up(wire);
                const UcpRemote remote(session, ep, Offer::receive(wire));
                const GpuBuffer local(size);
                must(remote.get(local.bytes()));
                wire.signal();
                spin_until([&] {
                    EXPECT_TRUE(gpu_holds(local.bytes(), 1));
                    gpu_fill(local.bytes(), 2);
                    return remote.get(local.bytes()) != UCS_OK;
                });
                spin_until([&] {
                    ucp_worker_progress(session.worker);
                    return session.failed_endpoints != 0 && spy::live_imports() == 0;
                });
                EXPECT_EQ(session.failed_endpoints, 1);
            }
            take_logs();
            EXPECT_GE(counters().at("cuda_get_bytes"), size);
        });
    }
}

TEST_F(GpuFaults, InitiatorKilledWithAMappingOpenDoesNotHoldUpTheOwnersFree)
{
    for (const GpuMemory kind : shareable_kinds) {
        const auto owner = [&](const Wire& wire) {
            set_variable("UCX_ZIPC_TIMEOUT", "86400s");
            const GpuPeer peer(wire);
            const Exposed exposed(peer, wire, size, 1, kind);
            wire.wait_for_exit();
            EXPECT_TRUE(gpu_holds(exposed.buffer.bytes(), 1));
        };
        run_pair(owner, [](const Wire& wire) {
            const GpuPeer peer(wire);
            EXPECT_TRUE(remote_holds(peer.session, peer.receive_window(wire), size, 1));
            EXPECT_GE(spy::live_imports(), 1);
            crash();
        });
    }
}

TEST_F(GpuFaults, StoppedOwnersMappedMemoryIsStillReachedAndAForkDisturbsNothing)
{
    run_pair(exposing_until_killed(GpuMemory::legacy), [](const Wire& wire) {
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        const auto pid = wire.receive_value<pid_t>();
        const GpuBuffer local(size);
        stop_process(pid);
        if (::fork() == 0) {
            EXPECT_EQ(remote.start_get(local.bytes(), 0, Layout::zcopy), UCS_ERR_INVALID_PARAM);
            EXPECT_TRUE(logged_once("forked child"));
            leave();
        }
        int status = -1;
        ::wait(&status);
        EXPECT_EQ(status, 0);
        EXPECT_TRUE(remote_holds(peer.session, remote, size, 1));
        ::kill(pid, SIGCONT);
        wire.signal();
    });
}

TEST_F(GpuFaults, OrdinaryUsersContainersThatShareOnlyADirectoryShareVirtualMemory)
{
    if (!has_namespaces() || !on_fake_driver()) {
        GTEST_SKIP() << (on_fake_driver() ? no_namespaces : "another user may not have the GPU");
    }
    std::filesystem::permissions(scratch(), std::filesystem::perms::all);
    const auto either = [this](const Wire& wire) {
        set_variable("UCX_ZIPC_DIR", scratch());
        set_variable("FAKE_CUDA_STATE", scratch() / "driver");
        become_an_ordinary_user();
        // The fake keeps device memory in a System V segment.
        run_in_namespaces(all_namespaces & ~CLONE_NEWIPC, [&] {
            forbid_the_kernel_path();
            const GpuPeer peer(wire);
            const Exposed exposed(peer, wire, size, 1, GpuMemory::virtual_by_file);
            EXPECT_TRUE(remote_holds(peer.session, peer.receive_window(wire), size, 1));
            wire.meet();
        });
    };
    run_pair(either, either);
}

TEST_F(GpuFaults, FiveThousandLiveWindowsTakeNoDescriptors)
{
    constexpr std::size_t count = 5000;
    const rlimit limit{1024, 1024};
    const auto owner = [&](const Wire& wire) {
        ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
        const GpuPeer peer(wire);
        const std::size_t before = count_descriptors();
        const GpuBuffer pool(count * KiB, GpuMemory::virtual_by_file);
        std::list<UctWindow> windows;
        for (std::size_t index = 0; index < count; ++index) {
            const Bytes bytes = pool.slice(index * KiB, KiB);
            gpu_fill(bytes, index);
            windows.emplace_back(peer.session, bytes).offer().send(wire);
        }
        wire.wait();
        EXPECT_LT(count_descriptors(), before + 32);
    };
    run_pair(owner, [&](const Wire& wire) {
        ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
        const GpuPeer peer(wire);
        const std::size_t before = count_descriptors();
        const GpuBuffer local(count * KiB);
        GpuTransfers transfers(peer.session, local.bytes());
        std::list<UctRemote> remotes;
        for (std::size_t index = 0; index < count; ++index) {
            transfers.get(remotes.emplace_back(peer.session, peer.ep, Offer::receive(wire)),
                          local.slice(index * KiB, KiB));
        }
        must(transfers.finish());
        Blob arrived = download(local.bytes());
        for (std::size_t index = 0; index < count; ++index) {
            ASSERT_TRUE(holds(all_of(arrived).slice(index * KiB, KiB), index));
        }
        EXPECT_LT(count_descriptors(), before + 32);
        wire.signal();
    });
}

}  // namespace
}  // namespace zipc::test
