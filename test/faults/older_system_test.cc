// The kernel answers as an older one does, or as it does under Docker or Yama.

#include "faults/interposer.h"
#include "faults/peer.h"
#include "support/logs.h"
#include "support/restrictions.h"
#include "support/shared.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

namespace zipc::test {
namespace {

struct System {
    const char* name;
    Linux release;
    bool is_under_docker;

    void imitate() const
    {
        test::imitate(release);
        if (is_under_docker) {
            imitate_dockers_filter();
        }
    }

    // Otherwise no thread can get a table of descriptors of its own.
    [[nodiscard]] bool maps_shared_files() const
    {
        return release != Linux::v4_18 || !is_under_docker;
    }
};

class OlderSystem : public ProcessTest, public testing::WithParamInterface<System> {
protected:
    static void take_expected_warning()
    {
        for (const std::string& line : take_logs()) {
            EXPECT_TRUE(!GetParam().maps_shared_files() &&
                        line.find("allow unshare") != std::string::npos)
                << line;
        }
    }
};
INSTANTIATE_TEST_SUITE_P(, OlderSystem,
                         testing::Values(System{"linux_4_18", Linux::v4_18, false},
                                         System{"linux_4_18_docker", Linux::v4_18, true},
                                         System{"linux_5_14", Linux::v5_14, false},
                                         System{"linux_5_14_docker", Linux::v5_14, true}),
                         [](const auto& info) { return info.param.name; });

TEST_P(OlderSystem, CarriesEverything)
{
    const auto either = [this](const Wire& wire) {
        GetParam().imitate();
        {
            Peer peer(Api::uct);
            peer.party().pair_up(wire);
            work_both_ways(peer, wire);
        }
        take_expected_warning();
        EXPECT_TRUE(shows_the_work(counters()));
        EXPECT_GE(counters().at("mapped_bytes"), WindowSet::size);
        EXPECT_GE(counters().at("kernel_bytes"), WindowSet::size);
    };
    run_pair(either, either);
}

TEST_P(OlderSystem, SharedFileKeepsItsLocksAndItsMissingPagesRaiseNoSignal)
{
    static constexpr std::size_t size = 256 * KiB;
    const UserMemory memory(MemorySource::memfd, 2 * size);
    ASSERT_EQ(::ftruncate(memory.file(), size), 0);
    const auto lock = [&](int command) {
        struct flock whole = {F_WRLCK, SEEK_SET, 0, 0, 0};
        EXPECT_EQ(::fcntl(memory.file(), command, &whole), 0);
        return whole.l_type;
    };
    const auto owner = [&](const Wire& wire) {
        GetParam().imitate();
        UctSession session;
        session.pair_up(wire);
        const UctWindow window(session, memory.bytes());
        fill(window.bytes().slice(0, size), 1);
        window.offer().send(wire);
        wire.wait();
        EXPECT_EQ(lock(F_GETLK), F_WRLCK);
        wire.signal();
    };
    run_pair(owner, [&](const Wire& wire) {
        GetParam().imitate();
        lock(F_SETLK);
        {
            UctSession session;
            uct_ep_h ep = session.pair_up(wire);
            UctRemote remote(session, ep, Offer::receive(wire));
            std::byte* pointer = nullptr;
            EXPECT_EQ(remote.pointer(0, &pointer) == UCS_OK, GetParam().maps_shared_files());
            take_expected_warning();
            // The service thread gives the warning, some time after a transfer has asked to map.
            spin_until([&] {
                EXPECT_TRUE(remote.holds_pattern(size, 1));
                return GetParam().maps_shared_files() || logged_once("allow unshare");
            });
            Blob local(size);
            EXPECT_EQ(remote.get(all_of(local), size - 4), UCS_ERR_INVALID_ADDR);
            EXPECT_TRUE(logged_once("unmapped or protected"));
            wire.meet();
        }
        EXPECT_EQ(counters().at("mapped_bytes"), GetParam().maps_shared_files() ? size : 0);
    });
}

// With ptrace_scope 1, only a process that has asked for it is open to others than its ancestors.
class Yama : public ProcessTest {
protected:
    static constexpr std::size_t size = MiB;

    // UCX's cma, which would ask, is not loaded.
    void read_heap(const char* setting, const std::function<void()>& check) const
    {
        const Shared<std::atomic<bool>> owner_is_open;
        const auto owner = [&](const Wire& wire) {
            set_variable("UCX_MODULES", "^cma");
            set_variable("UCX_ZIPC_SET_PTRACER", setting);
            interpose({SYS_prctl}, [&](const seccomp_data& call) {
                if (call.args[0] == PR_SET_PTRACER) {
                    *owner_is_open = call.args[1] == PR_SET_PTRACER_ANY;
                }
                return 0;
            });
            UctSession session;
            session.pair_up(wire);
            const UctWindow window(session, Backing::registered, size);
            fill(window.bytes(), 1);
            window.offer().send(wire);
            wire.wait();
            leave();
        };
        run_pair(owner, [&](const Wire& wire) {
            set_variable("UCX_MODULES", "^cma");
            interpose({SYS_process_vm_readv, SYS_process_vm_writev},
                      [&](const seccomp_data&) { return *owner_is_open ? 0 : EPERM; });
            {
                UctSession session;
                uct_ep_h ep = session.pair_up(wire);
                EXPECT_TRUE(UctRemote(session, ep, Offer::receive(wire)).holds_pattern(size, 1));
            }
            wire.signal();
            check();
            leave();
        });
    }
};

TEST_F(Yama, KernelPathWorksWithoutCma)
{
    read_heap("y", [this] { EXPECT_EQ(counters().at("kernel_bytes"), size); });
}

TEST_F(Yama, ProcessThatStaysClosedIsServedAndOneLineSaysSo)
{
    read_heap("n", [this] {
        EXPECT_EQ(counters().at("served_bytes"), size);
        EXPECT_TRUE(logged_once("Yama"));
    });
}

}  // namespace
}  // namespace zipc::test
