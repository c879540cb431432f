// What zipc does for peers at each distance: streaming stores, pipelines and swaps.

#include "base/memory_map.h"
#include "copy/cores.h"
#include "copy/loops.h"
#include "support/fixture.h"
#include "support/party.h"
#include "support/shared.h"

#include <sys/mman.h>

#include <csignal>
#include <thread>

namespace zipc::test {
namespace {

class AtDistance : public ProcessTest, public testing::WithParamInterface<std::string> {
protected:
    void SetUp() override
    {
        if (allowed_cores() < 2) {
            GTEST_SKIP() << "each of the two processes needs a core";
        }
    }

    static void fix_distance() { set_variable("UCX_ZIPC_CORE_DISTANCE", GetParam()); }
    static bool streams()
    {
        return GetParam() == "far" && copy_function_for_far_reader() != nullptr;
    }
    static bool pipelines()
    {
        return MemoryMap().is_quick() && (GetParam() == "near" || streams());
    }

    // The owner polls until it is signalled, and then does `afterwards`.
    void with_private_window(std::size_t size,
                             const std::function<void(Party::Remote&, const Wire&)>& use,
                             const std::function<void(Bytes, const Wire&, Party&)>& afterwards,
                             const std::function<void()>& check) const
    {
        run_pair(
            [&](const Wire& wire) {
                UctParty party;
                party.pair_up(wire);
                const auto window = party.expose(WindowKind::private_, size);
                window->offer.send(wire);
                party.spin_for(wire);
                afterwards(window->bytes, wire, party);
            },
            [&](const Wire& wire) {
                fix_distance();
                {
                    UctParty party;
                    party.pair_up(wire);
                    use(*party.reach(Offer::receive(wire)), wire);
                }
                check();
            });
    }
};

INSTANTIATE_TEST_SUITE_P(, AtDistance, testing::Values("near", "medium", "far"),
                         [](const auto& info) { return info.param; });

TEST_P(AtDistance, MessagesOfEveryLengthAndAlignmentArrive)
{
    const auto play = [](const Wire& wire, bool sends) {
        fix_distance();
        const UcpSession session;
        ucp_ep_h ep = session.pair_up(wire);
        Blob space(400 * KiB);
        for (std::size_t size = 100; size < 390 * KiB; size += size / 8 + 1) {
            const Bytes message = all_of(space).slice(size % 67, size);
            fill(message, sends ? size : 0);
            sends ? session.send(ep, message) : session.receive(message);
            ASSERT_TRUE(holds(message, size)) << size;
        }
        session.meet(wire);
    };
    run_pair([&](const Wire& wire) { play(wire, true); },
             [&](const Wire& wire) { play(wire, false); });
}

TEST_P(AtDistance, LongTransfersArePipelinedWhereThatWinsAndEndThoughTheTargetStopsPolling)
{
    static constexpr std::size_t size = 3 * MiB + 5;
    const auto there_and_back = [](Party::Remote& remote, std::uint64_t seed) {
        Blob local = pattern(size - seed, seed);
        must(remote.put(all_of(local), seed));
        fill(all_of(local), 0);
        must(remote.get(all_of(local), seed));
        EXPECT_TRUE(holds(all_of(local), seed)) << seed;
    };
    with_private_window(
        size,
        [&](Party::Remote& remote, const Wire& wire) {
            for (std::uint64_t seed = 1; seed < 60; ++seed) {
                if (seed == 50) {
                    wire.signal();
                }
                there_and_back(remote, seed);
            }
            wire.signal();
        },
        [](Bytes window, const Wire& wire, Party&) {
            wire.wait();
            EXPECT_TRUE(holds(window.slice(59, size - 59), 59));
        },
        [this] {
            EXPECT_EQ(counters().at("served_bytes") != 0, pipelines());
            EXPECT_GT(counters().at("kernel_bytes"), size);
        });
}

TEST_P(AtDistance, LongTransferIntoProtectedPagesIsRefusedAndTheTargetLives)
{
    with_private_window(
        MiB,
        [](Party::Remote& remote, const Wire& wire) {
            wire.meet();
            Blob local(MiB);
            for (int round = 0; round < 5; ++round) {
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
                EXPECT_EQ(remote.get(all_of(local), 0), UCS_ERR_INVALID_ADDR);
                EXPECT_EQ(remote.put(all_of(local), 0), UCS_ERR_INVALID_ADDR);
            }
            EXPECT_TRUE(logged_once("unmapped or protected"));
            wire.signal();
        },
        [](Bytes window, const Wire& wire, Party& party) {
            ASSERT_EQ(::mprotect(window.data + MiB / 2, 4 * KiB, PROT_NONE), 0);
            wire.signal();
            party.spin_for(wire);
        },
        [] {});
}

// The pipeline stalls, so the rest is left to the kernel. The second short get issues it before
// anything has looked at the responses.
TEST_P(AtDistance, LongTransferThatFailsBetweenPipelineAndKernelIsRefused)
{
    static constexpr std::size_t size = 32 * MiB;
    const Shared<pid_t> owner_pid;
    const auto owner = [&](const Wire& wire) {
        *owner_pid = ::getpid();
        UctParty party;
        party.pair_up(wire);
        const UctWindow window(party.session, Backing::registered, size);
        std::byte* const start = window.bytes().data;
        ASSERT_EQ(::mprotect(start + -raw(address_of(start)) % ::getpagesize(), 1, PROT_NONE), 0);
        window.offer().send(wire);
        party.spin_for(wire);
    };
    const auto initiator = [&](const Wire& wire) {
        fix_distance();
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        const UctRemote remote(session, ep, Offer::receive(wire));
        Blob local(size);
        Blob word(8);
        for (int round = 0; round < 5; ++round) {
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
            stop_process(*owner_pid);
            const ucs_status_t status = remote.start_get(all_of(local), 0, Layout::zcopy);
            for (int turn = 0; turn < 30; ++turn) {
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
                uct_worker_progress(remote.worker);
            }
            std::ignore = remote.start_get(all_of(word), MiB, Layout::zcopy);
            ::kill(*owner_pid, SIGCONT);
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
            stop_process(*owner_pid);
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
            std::ignore = remote.start_get(all_of(word), MiB, Layout::zcopy);
            ::kill(*owner_pid, SIGCONT);
            const ucs_status_t flushed = remote.flush();
            EXPECT_EQ(status == UCS_INPROGRESS ? flushed : status, UCS_ERR_INVALID_ADDR);
        }
        EXPECT_TRUE(logged_once("unmapped or protected"));
        wire.signal();
    };
    run_pair(owner, initiator);
}

// Whether the two gets meet in time is up to the scheduler, so only the bytes are checked.
TEST_P(AtDistance, MappedBuffersAreExchangedBothWaysAtOnce)
{
    const auto play = [this](const Wire& wire, std::uint64_t own) {
        std::size_t moved = 0;
        {
            fix_distance();
            set_variable("UCX_RNDV_THRESH", "32k");
            const UcpSession session;
            ucp_ep_h ep = session.pair_up(wire);
            const UcpWindow memory(session, {nullptr, 4 * MiB}, true);
            const ucp_request_param_t plain{};
            for (std::size_t size = 96 * KiB; size < 2 * MiB; size += size / 32 + 1) {
                const Bytes sent = memory.bytes().slice(size % 61, size);
                const Bytes received = memory.bytes().slice(2 * MiB, size);
                fill(sent, size + own);
                auto* receiving =
                    ucp_tag_recv_nbx(session.worker, received.data, size, 0, 0, &plain);
                must(session.finish(ucp_tag_send_nbx(ep, sent.data, size, 0, &plain)));
                must(session.finish(receiving));
                ASSERT_TRUE(holds(received, size + 1 - own)) << size;
                moved += size;
            }
            session.meet(wire);
        }
        EXPECT_EQ(counters().at("mapped_bytes"), moved);
    };
    run_pair([&](const Wire& wire) { play(wire, 0); }, [&](const Wire& wire) { play(wire, 1); });
}

}  // namespace
}  // namespace zipc::test
