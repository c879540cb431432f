// Puts and gets that succeed, through UCT.

#include "copy/cores.h"
#include "copy/loops.h"
#include "support/fixture.h"
#include "support/uct_session.h"

#include <set>
#include <thread>

namespace zipc::test {
namespace {

constexpr std::size_t max_bcopy = 64 * KiB;

const char* counter_for(Backing backing)
{
    return backing == Backing::allocated ? "mapped_bytes" : "kernel_bytes";
}

struct Transfer {
    std::size_t size;
    std::size_t remote_offset;
    std::size_t local_offset;
    Layout layout;
};

std::vector<Transfer> transfers_around(const std::vector<std::size_t>& thresholds)
{
    std::vector<Transfer> transfers;
    for (const std::size_t threshold : thresholds) {
        for (std::size_t size = threshold - 2; size <= threshold + 2; ++size) {
            for (const Layout layout : all_layouts) {
                const std::uint64_t random = mix(5, transfers.size());
                const bool many_layouts = size <= MiB / 2;
                if (layout == Layout::bcopy ? size <= max_bcopy
                                            : many_layouts || layout == Layout::zcopy) {
                    transfers.push_back({size, random % 128, (random >> 8U) % 128, layout});
                }
            }
        }
    }
    return transfers;
}

class Rma : public ProcessTest {
protected:
    // Each transfer is a get and a put, and each side checks its own bytes and their guards.
    void check_transfers(Backing backing, const std::vector<Transfer>& transfers,
                         const std::function<void(const CounterValues&)>& also_check = {}) const
    {
        std::size_t space = 0;
        std::size_t total = 0;
        for (const Transfer& transfer : transfers) {
            space = std::max(space, Guarded::space_for(transfer.size));
            total += transfer.size;
        }
        run_pair([&](const Wire& wire) { own(wire, backing, space, transfers); },
                 [&](const Wire& wire) {
                     initiate(wire, space, transfers);
                     const CounterValues values = counters();
                     EXPECT_EQ(values.at("put_bytes"), total);
                     EXPECT_EQ(values.at("get_bytes"), total);
                     EXPECT_EQ(values.at(counter_for(backing)), 2 * total);
                     if (also_check) {
                         also_check(values);
                     }
                 });
    }

private:
    static void own(const Wire& wire, Backing backing, std::size_t space,
                    const std::vector<Transfer>& transfers)
    {
        UctSession session;
        session.pair_up(wire);
        const UctWindow window(session, backing, space);
        window.offer().send(wire);
        for (const Transfer& transfer : transfers) {
            const Guarded target(window.bytes().data, transfer.remote_offset, transfer.size);
            target.arm(transfer.size);
            wire.meet();
            ASSERT_TRUE(target.has_only(~transfer.size)) << "put of " << transfer.size;
        }
    }

    static void initiate(const Wire& wire, std::size_t space,
                         const std::vector<Transfer>& transfers)
    {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        const UctRemote remote(session, ep, Offer::receive(wire));
        Blob buffer(space);
        for (const Transfer& transfer : transfers) {
            const Guarded local(buffer.data(), transfer.local_offset, transfer.size);
            const auto offset = std::int64_t(Guarded::guard_size + transfer.remote_offset);
            local.arm(0);
            wire.wait();
            must(remote.get(local.inner, offset, transfer.layout));
            ASSERT_TRUE(local.has_only(transfer.size)) << "get of " << transfer.size;
            fill(local.inner, ~transfer.size);
            must(remote.put(local.inner, offset, transfer.layout));
            must(uct_ep_fence(ep, 0));
            must(uct_ep_flush(ep, 0, nullptr));
            wire.signal();
        }
    }
};

class RmaByPath : public Rma, public testing::WithParamInterface<Backing> {};
INSTANTIATE_TEST_SUITE_P(, RmaByPath, testing::Values(Backing::allocated, Backing::registered),
                         [](const auto& info) { return counter_for(info.param); });

TEST_P(RmaByPath, EverySizeAroundEachDefaultThreshold)
{
    check_transfers(GetParam(), transfers_around({2, 8, 64, 4 * KiB, 32 * KiB, max_bcopy, 256 * KiB,
                                                  std::max(level2_size() / 3, KiB), MiB,
                                                  default_bulk_threshold()}));
}

TEST_P(RmaByPath, EverySizeAroundPartBoundariesWithHelpers)
{
    if (allowed_cores() < 2) {
        GTEST_SKIP() << "needs two cores";
    }
    run_alone([&] {
        set_variable("UCX_ZIPC_HELPERS", "3");
        set_variable("UCX_ZIPC_SPLIT_THRESH", "300k");
        set_variable("UCX_ZIPC_BULK_THRESH", "512k");
        check_transfers(
            GetParam(), transfers_around({300 * KiB, 384 * KiB, 512 * KiB, 5 * MiB}),
            [](const CounterValues& values) { EXPECT_GE(values.at("split_copies"), 50); });
    });
}

class RmaByLoop : public Rma, public testing::WithParamInterface<const char*> {};
constexpr std::array loop_names{"portable", "prefetch", "avx2", "avx512", "neon"};
INSTANTIATE_TEST_SUITE_P(, RmaByLoop, testing::ValuesIn(loop_names),
                         [](const auto& info) { return info.param; });

TEST_P(RmaByLoop, EverySizeAroundItsBlocksOrElseRefusedByName)
{
    const auto index = std::find(loop_names.begin(), loop_names.end(), GetParam());
    run_alone([&] {
        set_variable("UCX_ZIPC_COPY_LOOP", GetParam());
        set_variable("UCX_ZIPC_BULK_THRESH", "48");
        if (copy_function(all_copy_loops.at(index - loop_names.begin())) == nullptr) {
            uct_md_h md = nullptr;
            EXPECT_EQ(open_domain(find_component("zipc"), &md), UCS_ERR_INVALID_PARAM);
            EXPECT_TRUE(logged_once("cannot run UCX_ZIPC_COPY_LOOP"));
            return;
        }
        check_transfers(Backing::allocated,
                        transfers_around({48, 64, 4 * KiB, 4 * KiB + 64, 16 * KiB, 16 * KiB + 64,
                                          32 * KiB, 256 * KiB, 3 * MiB}));
    });
}

TEST_P(RmaByPath, ProcessReachesItselfFromSeveralWorkersAndThreads)
{
    constexpr std::size_t threads = 4;
    constexpr std::size_t rounds = 150;
    constexpr std::size_t size = 40 * KiB;
    run_alone([&] {
        set_variable("UCX_ZIPC_CACHE_MAX_REGIONS", "2");
        {
            const UctSession keeper;
            const UctWindow common(keeper, GetParam(), size);
            fill(common.bytes(), 1);
            const auto work = [&](std::size_t seed) {
                UctSession session;
                uct_ep_h ep = session.connect(keeper.address());
                const UctRemote shared(session, ep, common.offer());
                for (std::size_t round = 0; round < rounds; ++round) {
                    const UctWindow own(session, GetParam(), size);
                    Blob data = pattern(size, seed + round);
                    must(UctRemote(session, ep, own.offer()).put(all_of(data)));
                    ASSERT_TRUE(holds(own.bytes(), seed + round));
                    ASSERT_TRUE(shared.holds_pattern(size, 1));
                }
            };
            std::array<std::thread, threads> workers;
            for (std::size_t index = 0; index < threads; ++index) {
                workers[index] = std::thread(work, index * rounds);
            }
            for (std::thread& worker : workers) {
                worker.join();
            }
        }
        EXPECT_EQ(counters().at("put_bytes"), threads * rounds * size);
        EXPECT_EQ(counters().at("get_bytes"), threads * rounds * size);
    });
}

TEST_P(RmaByPath, StridedEntriesAreGatheredAndScattered)
{
    run_alone([&] {
        UctSession session;
        const UctWindow window(session, GetParam(), 6);
        const UctRemote remote(session, session.connect(session.address()), window.offer());
        std::string text = "ab..cd..ef";
        const uct_iov_t iov{text.data(), 2, nullptr, 4, 3};
        EXPECT_GE(uct_ep_put_zcopy(remote.ep, &iov, 1, remote.address, remote.key.rkey, nullptr),
                  0);
        must(remote.flush());
        EXPECT_EQ(std::string(reinterpret_cast<char*>(window.bytes().data), 6), "abcdef");
        text.replace(0, text.size(), "----------");
        EXPECT_GE(uct_ep_get_zcopy(remote.ep, &iov, 1, remote.address, remote.key.rkey, nullptr),
                  0);
        must(remote.flush());
        EXPECT_EQ(text, "ab--cd--ef");
    });
}

TEST_F(Rma, RegistrationInsideAnAllocationIsMappedAndEndsWithIt)
{
    run_alone([&] {
        {
            UctSession session;
            auto block = std::make_unique<UctWindow>(session, Backing::allocated, MiB);
            const UctWindow inner(session, block->bytes().slice(4099, 777));
            fill(inner.bytes(), 3);
            const UctRemote remote(session, session.connect(session.address()), inner.offer());
            EXPECT_TRUE(remote.holds_pattern(777, 3));
            EXPECT_FALSE(remote.holds_pattern(778, 3));
            EXPECT_TRUE(logged_once("out of bounds"));

            block.reset();
            EXPECT_FALSE(remote.holds_pattern(777, 3));
            EXPECT_TRUE(logged_once("stale"));
        }
        EXPECT_EQ(counters().at("mapped_bytes"), 777);
    });
}

TEST_F(Rma, RegistrationRoundedPastAnAllocationsLengthIsStillMapped)
{
    run_alone([&] {
        {
            UctSession session;
            const UctWindow block(session, Backing::allocated, 100);
            const UctWindow rounded(session, {block.bytes().data, 112});
            fill(rounded.bytes(), 1);
            EXPECT_TRUE(UctRemote(session, session.connect(session.address()), rounded.offer())
                            .holds_pattern(112, 1));
        }
        EXPECT_EQ(counters().at("mapped_bytes"), 112);
    });
}

TEST_F(Rma, PointerReachesMappedMemoryUntilItsKeyIsReleased)
{
    const auto owner = [](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        const UctWindow mapped(session, Backing::allocated, KiB);
        const UctWindow heap(session, Backing::registered, KiB);
        mapped.offer().send(wire);
        heap.offer().send(wire);
        wire.wait();
        EXPECT_TRUE(holds(mapped.bytes().slice(24, 1000), 9));
    };
    run_pair(owner, [](const Wire& wire) {
        set_variable("UCX_ZIPC_CACHE", "n");
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        auto mapped = std::make_unique<UctRemote>(session, ep, Offer::receive(wire));
        std::byte* pointer = nullptr;
        EXPECT_EQ(UctRemote(session, ep, Offer::receive(wire)).pointer(0, &pointer),
                  UCS_ERR_UNREACHABLE);
        EXPECT_EQ(mapped->pointer(MiB, &pointer), UCS_ERR_INVALID_ADDR);
        must(mapped->pointer(24, &pointer));
        fill({pointer, 1000}, 9);

        wire.signal();
        wire.wait_for_exit();
        EXPECT_TRUE(holds({pointer, 1000}, 9));
        mapped.reset();
        spin_until([] { return count_mappings("zipc-memory") == 0; });
    });
}

}  // namespace
}  // namespace zipc::test
