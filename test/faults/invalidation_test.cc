// A request that UCP has ended leaves its buffer to the application, whatever the peer is doing.

#include "faults/interposer.h"
#include "faults/peer.h"
#include "support/logs.h"
#include "support/restrictions.h"
#include "support/shared.h"

#include <sys/syscall.h>

#include <csignal>

namespace zipc::test {
namespace {

// Holds a copy up, in another process, at a chosen point.
struct Interruption {
    int happen_unless_in_probe(const seccomp_data& call)
    {
        if (!is_probe(call)) {
            happen();
        }
        return 0;
    }

    void happen()
    {
        has_begun = true;
        while (!is_over) {
            ::sched_yield();
        }
    }

    std::atomic<bool> has_begun;
    std::atomic<bool> is_over;
};

// The next copy into the buffer is held up: in its middle if it is mapped, or else as it begins.
void interrupt_copy_into(Bytes buffer, WindowKind source, Interruption& interruption)
{
    static Interruption* chosen = nullptr;
    static Bytes trap;
    chosen = &interruption;
    if (source == WindowKind::private_) {
        interpose({SYS_process_vm_readv},
                  [](const seccomp_data& call) { return chosen->happen_unless_in_probe(call); });
        return;
    }
    trap = buffer.slice(buffer.size / 2, 4 * KiB);
    ::mprotect(trap.data, trap.size, PROT_NONE);
    std::signal(SIGSEGV, [](int) {
        chosen->happen();
        ::mprotect(trap.data, trap.size, PROT_READ | PROT_WRITE);
    });
}

// UCP invalidates only a handle of its own, and only if it has a cache of them.
enum class Handle { cached, uncached, own };

// A buffer for a rendezvous in peer-failure mode.
struct RendezvousSide {
    RendezvousSide(const Wire& wire, WindowKind kind, std::size_t size, Handle handle)
        : peer(Api::ucp), session(peer.ucp->session), memory(MemorySource::anonymous, size)
    {
        peer.party().pair_up(wire);
        peer.swap_messages(8);
        bytes = kind == WindowKind::allocated
                    ? allocation.emplace(session, Bytes{nullptr, size}, true).bytes()
                    : memory.bytes();
        params = with_handle(handle == Handle::own ? registration.emplace(session, bytes).handle()
                                                   : nullptr);
    }

    [[nodiscard]] ucs_status_ptr_t send() const
    {
        return ucp_tag_send_nbx(peer.ucp->ep, bytes.data, bytes.size, 0, &params);
    }
    [[nodiscard]] ucs_status_ptr_t receive() const
    {
        return ucp_tag_recv_nbx(session.worker, bytes.data, bytes.size, 0, 0, &params);
    }

    Peer peer;
    const UcpSession& session;
    const UserMemory memory;
    std::optional<UcpWindow> allocation;
    std::optional<UcpWindow> registration;
    Bytes bytes;
    ucp_request_param_t params{};
};

class ForcedClose : public ProcessTest,
                    public testing::WithParamInterface<std::tuple<WindowKind, Handle>> {
protected:
    void SetUp() override
    {
        if (handle() == Handle::uncached) {
            if (ucx_minor() >= 16 && ucx_minor() < 22) {
                GTEST_SKIP() << "with no cache, this UCP crashes when it invalidates a handle";
            }
            set_variable("UCX_RCACHE_ENABLE", "n");
        }
    }
    void TearDown() override { ::unsetenv("UCX_RCACHE_ENABLE"); }

    static WindowKind kind() { return std::get<WindowKind>(GetParam()); }
    static Handle handle() { return std::get<Handle>(GetParam()); }
};
constexpr std::array handle_names{"_cached", "_uncached", "_own_handle"};
INSTANTIATE_TEST_SUITE_P(, ForcedClose,
                         testing::Values(std::tuple(WindowKind::private_, Handle::cached),
                                         std::tuple(WindowKind::private_, Handle::own),
                                         std::tuple(WindowKind::allocated, Handle::uncached),
                                         std::tuple(WindowKind::allocated, Handle::own)),
                         [](const auto& info) {
                             return name_of(std::get<0>(info.param)) +
                                    handle_names.at(raw(std::get<1>(info.param)));
                         });

TEST_P(ForcedClose, ReceiveFailsIfItsSenderReusedTheBufferWhileItWasBeingRead)
{
    constexpr std::size_t size = 4 * MiB;
    const Shared<Interruption> reading;
    const auto sender = [&](const Wire& wire) {
        RendezvousSide side(wire, kind(), size, handle());
        fill(side.bytes, 1);
        ucs_status_ptr_t request = side.send();
        side.peer.progress_until([&] { return reading->has_begun.load(); });
        side.peer.close_endpoint();
        EXPECT_EQ(side.session.finish(request), UCS_ERR_CANCELED);
        fill(side.bytes, 2);
        reading->is_over = true;
        wire.wait();
    };
    run_pair(sender, [&](const Wire& wire) {
        set_variable("UCX_ZIPC_HELPERS", "0");
        set_variable("UCX_ZIPC_OWNER_PARTS", "n");
        const RendezvousSide side(wire, WindowKind::private_, size, handle());
        interrupt_copy_into(side.bytes, kind(), *reading);
        EXPECT_EQ(side.session.finish(side.receive()), UCS_ERR_CONNECTION_RESET);
        wire.signal();
        leave();
    });
}

TEST_P(ForcedClose, PutOfAStoppedSenderNeitherHoldsItUpNorLandsLater)
{
    constexpr std::size_t size = 64 * MiB;
    const auto sender = [&](const Wire& wire) {
        set_variable("UCX_RNDV_SCHEME", "put_zcopy");
        RendezvousSide side(wire, WindowKind::private_, size, handle());
        std::fill(side.bytes.begin(), side.bytes.end(), std::byte{1});
        wire.send_value(::getpid());
        static_cast<void>(side.session.finish(side.send()));
        side.peer.meet(wire);
    };
    run_pair(sender, [&](const Wire& wire) {
        set_variable("UCX_RNDV_SCHEME", "put_zcopy");
        set_variable("UCX_ZIPC_OWNER_PARTS", "n");
        RendezvousSide side(wire, kind(), size, handle());
        const auto pid = wire.receive_value<pid_t>();
        ucs_status_ptr_t request = side.receive();
        const volatile std::byte& first = *side.bytes.data;
        side.peer.progress_until([&] { return first != std::byte{}; });
        stop_process(pid);
        side.peer.close_endpoint();
        EXPECT_EQ(side.session.finish(request), UCS_ERR_CANCELED);
        fill(side.bytes, 2);
        ::kill(pid, SIGCONT);
        side.peer.meet(wire);
        EXPECT_TRUE(holds(side.bytes, 2));
    });
}

using Invalidation = ProcessTest;

TEST_F(Invalidation, RendezvousInPeerFailureModeStillTakesOneCopyEitherWay)
{
    constexpr std::size_t size = 5 * MiB + 1;
    for (const char* scheme : {"get_zcopy", "put_zcopy"}) {
        const bool puts = scheme[0] == 'p';
        const auto play = [&](const Wire& wire, bool sends) {
            set_variable("UCX_RNDV_SCHEME", scheme);
            {
                RendezvousSide side(wire, WindowKind::private_, size, Handle::cached);
                fill(side.bytes, sends ? 1 : 0);
                must(side.session.finish(sends ? side.send() : side.receive()));
                EXPECT_TRUE(holds(side.bytes, 1));
                side.peer.meet(wire);
            }
            // With a scheme set, UCX 1.18 sends even the 8 bytes of the greeting by rendezvous.
            constexpr std::size_t unit = ZIPC_SINCE(18) && !ZIPC_SINCE(19) ? KiB : 1;
            EXPECT_EQ(counters().at("kernel_bytes") / unit, sends == puts ? size / unit : 0)
                << scheme;
        };
        run_pair([&](const Wire& wire) { play(wire, true); },
                 [&](const Wire& wire) { play(wire, false); });
    }
}

// The owner never calls progress, so its service thread does the writing.
TEST_F(Invalidation, RevocableKeyCarriesEverythingUntilItIsInvalidatedAndThenNothing)
{
    constexpr std::size_t size = 9 * MiB;
    const AtomicCall add{UCT_ATOMIC_OP_ADD, 8, false, 0};
    for (const bool has_kernel_path : {true, false}) {
        const auto owner = [&](const Wire& wire) {
            if (!has_kernel_path) {
                forbid_the_kernel_path();
            }
            UctSession session;
            session.pair_up(wire);
            const UctWindow allocation(session, Backing::allocated, size);
            UctWindow window(session, allocation.bytes());
            window.offer(KeyKind::revocable).send(wire);
            wire.wait();
            EXPECT_EQ(window.invalidate(), UCS_OK);
            wire.meet();
            EXPECT_TRUE(holds(allocation.bytes(), size));
        };
        run_pair(owner, [&](const Wire& wire) {
            UctSession session;
            uct_ep_h ep = session.pair_up(wire);
            UctRemote remote(session, ep, Offer::receive(wire));
            for (const std::size_t length : {std::size_t{8}, 20 * KiB, size}) {
                for (const Layout layout : all_layouts) {
                    Blob local = pattern(length, length);
                    if (layout != Layout::bcopy || length < size) {
                        must(remote.put(all_of(local), 0, layout));
                        EXPECT_TRUE(remote.holds_pattern(length, length));
                    }
                }
            }
            must(add.start(remote, 0, nullptr, nullptr));
            must(remote.flush());
            std::byte* pointer = nullptr;
            EXPECT_EQ(remote.pointer(0, &pointer), UCS_ERR_UNREACHABLE);
            EXPECT_TRUE(has_kernel_path || logged_once("a peer cannot read this process's memory"));
            wire.meet();
            Blob local(KiB);
            for (const Layout layout : all_layouts) {
                EXPECT_EQ(remote.put(all_of(local), 0, layout), UCS_ERR_CONNECTION_RESET);
                EXPECT_EQ(remote.get(all_of(local), 0, layout), UCS_ERR_CONNECTION_RESET);
            }
            must(add.start(remote, 0, nullptr, nullptr));
            EXPECT_EQ(remote.flush(), UCS_ERR_CONNECTION_RESET);
            wire.signal();
        });
    }
}

// UCP's rendezvous ends the receive with such a message, without waiting for the put's completion.
TEST_F(Invalidation, MessageBehindAFenceNeverVouchesForAPutThatWasCutShort)
{
    constexpr std::size_t size = 9 * MiB;
    const auto owner = [&](const Wire& wire) {
        forbid_the_kernel_path();  // The put then goes on only in its initiator's progress.
        UctSession session;
        session.on_message = [](Bytes) { ADD_FAILURE() << "the message has arrived"; };
        session.pair_up(wire);
        UctWindow window(session, Backing::registered, size);
        window.offer(KeyKind::revocable).send(wire);
        wire.wait();
        EXPECT_EQ(window.invalidate(), UCS_OK);
        wire.signal();
        session.progress_until([&] { return wire.has_input(); });
        uct_worker_progress(session.worker);
        wire.meet();
    };
    run_pair(owner, [&](const Wire& wire) {
        UctSession session;
        unsigned failures = 0;
        session.on_failure = [&](uct_ep_h, ucs_status_t) { ++failures; };
        uct_ep_h ep = session.pair_up(wire);
        const UctRemote remote(session, ep, Offer::receive(wire));
        Blob local(size);
        CountedCompletion put;
        ASSERT_EQ(remote.start_put(all_of(local), 0, Layout::zcopy, &put), UCS_INPROGRESS);
        wire.meet();
        ucs_status_t sent = UCS_OK;
        session.progress_until([&] {
            must(uct_ep_fence(ep, 0));
            sent = send_message(ep, all_of(local).slice(0, 8), Layout::short_);
            return sent != UCS_ERR_NO_RESOURCE;
        });
        EXPECT_EQ(sent, UCS_ERR_CONNECTION_RESET);
        EXPECT_TRUE(put.came_once_with(UCS_ERR_CONNECTION_RESET));
        EXPECT_EQ(failures, 1U);
        take_logs();
        wire.meet();
    });
}

// Only a revocable key is promised more.
TEST_F(Invalidation, DeregisteringFailsAGetThatWasUnderWayButDoesNotStopAPut)
{
    constexpr std::size_t size = 64 * KiB;
    for (const bool puts : {false, true}) {
        const Shared<Interruption> copying;
        const auto owner = [&](const Wire& wire) {
            UctSession session;
            session.pair_up(wire);
            Blob bytes = pattern(size, 1);
            std::optional<UctWindow> window(std::in_place, session, all_of(bytes));
            window->offer().send(wire);
            spin_until([&] { return copying->has_begun.load(); });
            window.reset();
            copying->is_over = true;
            wire.wait();
            EXPECT_TRUE(holds(all_of(bytes), puts ? 2 : 1));
        };
        run_pair(owner, [&](const Wire& wire) {
            UctSession session;
            uct_ep_h ep = session.pair_up(wire);
            const UctRemote remote(session, ep, Offer::receive(wire));
            interpose({SYS_process_vm_readv, SYS_process_vm_writev}, [&](const seccomp_data& call) {
                return copying->happen_unless_in_probe(call);
            });
            Blob local = pattern(size, 2);
            EXPECT_EQ(puts ? remote.put(all_of(local)) : remote.get(all_of(local)),
                      puts ? UCS_OK : UCS_ERR_INVALID_PARAM);
            EXPECT_TRUE(puts || logged_once("stale"));
            wire.signal();
            leave();
        });
    }
}

// UCP ends such a send only when it has deregistered the buffer, which a mapping of it prevents.
TEST_F(Invalidation, SendFromMappedMemoryToADeadPeerEndsAtOnceOnlyWithItsHandle)
{
    for (const Handle handle : {Handle::own, Handle::cached}) {
        const auto receiver = [](const Wire& wire) {
            const RendezvousSide side(wire, WindowKind::private_, MiB, Handle::cached);
            wire.meet();  // It reads no message after this.
            wire.wait();
            crash();
        };
        run_pair(receiver, [&](const Wire& wire) {
            RendezvousSide side(wire, WindowKind::private_, MiB, Handle::own);
            side.params = handle == Handle::own ? side.params : with_handle(nullptr);
            wire.meet();
            ucs_status_ptr_t request = side.send();
            wire.signal();
            side.peer.progress_until([&] { return side.peer.failures() != 0; });
            if (handle == Handle::cached) {
                side.registration.reset();
            }
            EXPECT_NE(side.session.finish(request), UCS_OK);
            EXPECT_TRUE(logged_once("has exited"));
        });
    }
}

}  // namespace
}  // namespace zipc::test
