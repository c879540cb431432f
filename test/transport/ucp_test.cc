// UCX_TLS=zipc,self alone carries UCP's traffic.

#include "support/fixture.h"
#include "support/logs.h"
#include "support/restrictions.h"
#include "support/ucp_session.h"
#include "uct/abi.h"

#include <numeric>
#include <thread>

namespace zipc::test {
namespace {

constexpr std::array<std::size_t, 12> sizes{1,        8,        112,    113,     KiB + 1, 8 * KiB,
                                            16 * KiB, 65 * KiB, 300001, MiB - 1, MiB,     13 * MiB};
const std::size_t all_sizes = std::accumulate(sizes.begin(), sizes.end(), std::size_t{0});

class Ucp : public ProcessTest {
protected:
    static void own_window(const Wire& wire, bool allocate)
    {
        const UcpSession session;
        static_cast<void>(session.pair_up(wire));
        const std::size_t space = Guarded::space_for(sizes.back());
        Blob heap(allocate ? 0 : space);
        const UcpWindow window(session, {allocate ? nullptr : heap.data(), space}, allocate);
        window.offer().send(wire);
        for (const std::size_t size : sizes) {
            const Guarded target(window.bytes().data, 1, size);
            target.arm(size);
            session.meet(wire);
            EXPECT_TRUE(target.has_only(~size)) << size;
        }
    }

    static void get_and_put(const Wire& wire)
    {
        const UcpSession session;
        ucp_ep_h ep = session.pair_up(wire);
        const UcpRemote remote(session, ep, Offer::receive(wire));
        for (const std::size_t size : sizes) {
            Blob local(size);
            session.wait(wire);
            must(remote.get(all_of(local), Guarded::guard_size + 1));
            EXPECT_TRUE(holds(all_of(local), size)) << size;
            fill(all_of(local), ~size);
            must(remote.put(all_of(local), Guarded::guard_size + 1));
            wire.signal();
        }
    }

    static void trade_tags(const Wire& wire, bool sends_first)
    {
        const UcpSession session;
        ucp_ep_h ep = session.pair_up(wire);
        for (const std::size_t size : sizes) {
            for (const bool sends : {sends_first, !sends_first}) {
                Blob message = pattern(size, sends ? size : 0);
                sends ? session.send(ep, all_of(message)) : session.receive(all_of(message));
                EXPECT_TRUE(holds(all_of(message), size)) << size;
            }
        }
        session.meet(wire);
    }
};

TEST_F(Ucp, PutAndGetOnAllocatedMemoryTakeTheMappedPath)
{
    run_pair([](const Wire& wire) { own_window(wire, true); },
             [this](const Wire& wire) {
                 get_and_put(wire);
                 EXPECT_EQ(counters().at("mapped_bytes"), 2 * all_sizes);
             });
}

TEST_F(Ucp, PutAndGetOnHeapMemoryTakeTheKernelPathUnlessSmall)
{
    run_pair([](const Wire& wire) { own_window(wire, false); },
             [this](const Wire& wire) {
                 get_and_put(wire);
                 const CounterValues values = counters();
                 EXPECT_EQ(values.at("kernel_bytes") + values.at("served_bytes"), 2 * all_sizes);
                 EXPECT_GE(values.at("kernel_bytes"), 2 * sizes.back());
             });
}

TEST_F(Ucp, TagMessagesGoEagerlyAndByRendezvous)
{
    run_pair([](const Wire& wire) { trade_tags(wire, true); },
             [this](const Wire& wire) {
                 trade_tags(wire, false);
                 const CounterValues values = counters();
                 EXPECT_GE(values.at("kernel_bytes"), sizes.back());
                 EXPECT_GE(values.at("kernel_bytes") + values.at("am_received_bytes"), all_sizes);
             });
}

TEST_F(Ucp, WithEveryTransportAllowedZipcStillCarriesEverything)
{
    const auto allow_all = [] { ::unsetenv("UCX_TLS"); };
    for (const bool allocate : {false, true}) {
        run_pair([&](const Wire& wire) { allow_all(), own_window(wire, allocate); },
                 [&](const Wire& wire) {
                     allow_all(), get_and_put(wire);
                     EXPECT_EQ(counters().at("put_bytes"), all_sizes);
                     EXPECT_EQ(counters().at("get_bytes"), all_sizes);
                 });
    }
    run_pair([&](const Wire& wire) { allow_all(), trade_tags(wire, true); },
             [&](const Wire& wire) {
                 allow_all(), trade_tags(wire, false);
                 EXPECT_GE(counters().at("get_bytes") + counters().at("am_received_bytes"),
                           all_sizes);
             });
}

TEST_F(Ucp, RendezvousStartsWhereItWins)
{
    // Older releases work the threshold out without asking for our estimates.
    constexpr std::size_t eager = ZIPC_SINCE(16) ? 32 * KiB : 8 * KiB;
    for (const auto& [size, is_eager] : {std::pair(eager, true), {256 * KiB, false}}) {
        const auto trade = [this, size = size, is_eager = is_eager](const Wire& wire, bool sends) {
            {
                const UcpSession session;
                ucp_ep_h ep = session.pair_up(wire);
                Blob message = pattern(size, sends ? 1 : 2);
                sends ? session.send(ep, all_of(message)) : session.receive(all_of(message));
                EXPECT_TRUE(holds(all_of(message), 1));
                session.meet(wire);
            }
            EXPECT_EQ(counters().at("get_bytes"), sends || is_eager ? 0 : size);
        };
        run_pair([&](const Wire& wire) { trade(wire, true); },
                 [&](const Wire& wire) { trade(wire, false); });
    }
}

TEST_F(Ucp, WithTracingForbiddenPrivateMemoryIsServedAndOneLineSaysSo)
{
    run_pair([](const Wire& wire) { own_window(wire, false); },
             [this](const Wire& wire) {
                 forbid_the_kernel_path();
                 get_and_put(wire);
                 EXPECT_TRUE(logged_once("the kernel forbids access"));
                 EXPECT_EQ(counters().at("served_bytes"), 2 * all_sizes);
             });
    const auto trade = [this](const Wire& wire, bool sends_first) {
        forbid_the_kernel_path();
        trade_tags(wire, sends_first);
        EXPECT_TRUE(logged_once("the kernel forbids access"));
        EXPECT_GE(counters().at("served_bytes"), sizes.back());
    };
    run_pair([&](const Wire& wire) { trade(wire, true); },
             [&](const Wire& wire) { trade(wire, false); });
}

TEST_F(Ucp, WithTracingForbiddenAllocatedMemoryIsStillMapped)
{
    run_pair([](const Wire& wire) { own_window(wire, true); },
             [this](const Wire& wire) {
                 forbid_the_kernel_path();
                 get_and_put(wire);
                 EXPECT_EQ(counters().at("mapped_bytes"), 2 * all_sizes);
             });
}

TEST_F(Ucp, EmptyWindowsAndTransfersWithNullAndOtherBases)
{
    const auto owner = [](const Wire& wire) {
        const UcpSession session;
        static_cast<void>(session.pair_up(wire));
        Blob heap = pattern(64, 1);
        const std::array<UcpWindow, 4> windows{{{session, {nullptr, 0}},
                                                {session, {heap.data(), 0}},
                                                {session, {nullptr, 0}, true},
                                                {session, all_of(heap)}}};
        for (const UcpWindow& window : windows) {
            window.offer().send(wire);
        }
        session.receive({});
        session.wait(wire);
        EXPECT_TRUE(holds(all_of(heap), 1));
    };
    run_pair(owner, [this](const Wire& wire) {
        {
            const UcpSession session;
            ucp_ep_h ep = session.pair_up(wire);
            Blob local(1);
            for (int window = 0; window < 4; ++window) {
                const UcpRemote remote(session, ep, Offer::receive(wire));
                for (const Bytes nothing : {Bytes{}, Bytes{local.data(), 0}}) {
                    EXPECT_EQ(remote.put(nothing), UCS_OK);
                    EXPECT_EQ(remote.get(nothing), UCS_OK);
                }
            }
            session.send(ep, {});
            wire.signal();
        }
        EXPECT_EQ(counters().at("put_bytes") + counters().at("get_bytes"), 0);
        EXPECT_GT(counters().at("am_bytes"), 0);
    });
}

TEST_F(Ucp, OutOfBoundsIsAnErrorAndThePointerWorks)
{
    const auto owner = [](const Wire& wire) {
        const UcpSession session;
        static_cast<void>(session.pair_up(wire));
        const UcpWindow window(session, {nullptr, MiB}, true);
        fill(window.bytes(), 1);
        window.offer().send(wire);
        session.wait(wire);
    };
    run_pair(owner, [](const Wire& wire) {
        const UcpSession session;
        ucp_ep_h ep = session.pair_up(wire);
        const UcpRemote remote(session, ep, Offer::receive(wire));
        for (const std::size_t size : {std::size_t{8}, 100 * KiB}) {
            Blob local(size);
            EXPECT_EQ(remote.put(all_of(local), MiB - 4), UCS_ERR_INVALID_ADDR);
            EXPECT_EQ(remote.get(all_of(local), MiB - 4), UCS_ERR_INVALID_ADDR);
        }
        EXPECT_TRUE(logged_once("out of bounds"));
        std::byte* pointer = nullptr;
        must(remote.pointer(&pointer));
        EXPECT_TRUE(holds({pointer, MiB}, 1));
        wire.signal();
    });
}

TEST_F(Ucp, PeerFailureModeKeepsZipcAndReportsACrashOnce)
{
    const auto doomed = [](const Wire& wire) {
        UcpSession session;
        session.error_mode = UCP_ERR_HANDLING_MODE_PEER;
        Blob message = pattern(MiB, 1);
        session.send(session.pair_up(wire), all_of(message));
        session.meet(wire);
        crash();
    };
    run_pair(doomed, [this](const Wire& wire) {
        set_variable("UCX_KEEPALIVE_INTERVAL", "50ms");
        {
            UcpSession session;
            session.error_mode = UCP_ERR_HANDLING_MODE_PEER;
            static_cast<void>(session.pair_up(wire));
            Blob message(MiB);
            session.receive(all_of(message));
            EXPECT_TRUE(holds(all_of(message), 1));
            session.meet(wire);
            spin_until([&] {
                return ucp_worker_progress(session.worker) == 0 && session.failed_endpoints != 0;
            });
            EXPECT_EQ(session.failed_endpoints, 1);
            take_logs();  // A keepalive message may be among those unread.
        }
        EXPECT_EQ(counters().at("kernel_bytes"), MiB);
    });
}

TEST_F(Ucp, WorkerWaitEndsAtAMessageFromANewPeer)
{
    const auto sender = [](const Wire& wire) {
        const UcpSession session(UCS_THREAD_MODE_SINGLE, UCP_FEATURE_WAKEUP);
        ucp_ep_h ep = session.connect(wire.receive());
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        Blob message = pattern(100, 1);
        session.send(ep, all_of(message));
        session.wait(wire);
    };
    run_pair(sender, [this](const Wire& wire) {
        {
            const UcpSession session(UCS_THREAD_MODE_SINGLE, UCP_FEATURE_WAKEUP);
            wire.send(session.address());
            ucp_tag_recv_info_t info{};
            while (ucp_worker_progress(session.worker) != 0 ||
                   (ucp_tag_probe_nb(session.worker, 0, 0, 0, &info) == nullptr &&
                    ucp_worker_wait(session.worker) == UCS_OK)) {
            }
            Blob message(100);
            session.receive(all_of(message));
            EXPECT_TRUE(holds(all_of(message), 1));
            wire.signal();
        }
        EXPECT_GE(counters().at("am_received_bytes"), 100);
    });
}

TEST_F(Ucp, ContextsInOneProcessTalkFromSeveralThreadsAndEndInAnyOrder)
{
    constexpr std::size_t size = 100 * KiB;
    constexpr std::size_t rounds = 50;
    run_alone([this] {
        auto first = std::make_unique<UcpSession>();
        {
            const UcpSession sender(UCS_THREAD_MODE_MULTI);
            const UcpSession receiver(UCS_THREAD_MODE_MULTI);
            first.reset();
            ucp_ep_h ep = sender.connect(receiver.address());
            const auto work = [&](bool sends, ucp_tag_t tag) {
                for (std::size_t round = 0; round < rounds; ++round) {
                    Blob message = pattern(size, sends ? tag + round : 0);
                    sends ? sender.send(ep, all_of(message), tag)
                          : receiver.receive(all_of(message), tag);
                    EXPECT_TRUE(holds(all_of(message), tag + round));
                }
            };
            std::array threads{std::thread(work, true, 1000), std::thread(work, true, 2000),
                               std::thread(work, false, 1000), std::thread(work, false, 2000)};
            for (std::thread& thread : threads) {
                thread.join();
            }
        }
        EXPECT_GE(counters().at("kernel_bytes") + counters().at("am_bytes"), 2 * rounds * size);
    });
}

}  // namespace
}  // namespace zipc::test
