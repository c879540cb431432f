// Peers map the shared heap.

#include "heap/heap_test.h"
#include "support/restrictions.h"
#include "support/ucp_session.h"
#include "uct/abi.h"

#include <malloc.h>
#include <sys/mman.h>
#include <ucm/api/ucm.h>

namespace zipc::test {
namespace {

class HeapPeers : public HeapTest {
protected:
    using Side = std::function<void(const UcpSession&, ucp_ep_h, const Wire&)>;

    // Gives the counters of the second side to check().
    void play(const Side& first, const Side& second,
              const std::function<void(const CounterValues&)>& check) const
    {
        const auto be = [](const Side& side, const Wire& wire) {
            const UcpSession session;
            side(session, session.pair_up(wire), wire);
            session.meet(wire);
        };
        run_pair([&](const Wire& wire) { be(first, wire); },
                 [&](const Wire& wire) {
                     be(second, wire);
                     check(counters());
                 });
    }
};

TEST_F(HeapPeers, FirstMessageFromANewBlockTakesOneCopy)
{
    // Before 1.16, UCP works the threshold out without asking for our estimates.
    const std::array sizes{ZIPC_SINCE(16) ? 64 * KiB : 256 * KiB, MiB + 1, 70 * MiB};
    play(
        [&](const UcpSession& session, ucp_ep_h ep, const Wire&) {
            for (const std::size_t size : sizes) {
                session.send(ep, Block::filled(size, size).bytes());
            }
        },
        [&](const UcpSession& session, ucp_ep_h, const Wire&) {
            for (const std::size_t size : sizes) {
                const Block block(size);
                session.receive(block.bytes());
                EXPECT_TRUE(holds(block.bytes(), size));
            }
        },
        [&](const CounterValues& counters) {
            EXPECT_EQ(counters.at("mapped_bytes"), sizes[0] + sizes[1] + sizes[2]);
            EXPECT_GE(counters.at("heap_peak_bytes"), 70 * MiB);
            EXPECT_LT(counters.at("heap_bytes"), 70 * MiB);
            EXPECT_EQ(counters.at("heap_unshared_bytes"), 0U);
        });
}

TEST_F(HeapPeers, BlockIsMappedThroughItsOwnerWhereProcHidesIt)
{
    play(
        [](const UcpSession& session, ucp_ep_h, const Wire& wire) {
            const Block block = Block::filled(MiB, 1);
            const UcpWindow window(session, block.bytes());
            window.offer().send(wire);
            session.wait(wire);
            EXPECT_TRUE(holds(block.bytes(), 2));
        },
        [](const UcpSession& session, ucp_ep_h ep, const Wire& wire) {
            hide_peers_files();
            const UcpRemote remote(session, ep, Offer::receive(wire));
            std::byte* pointer = nullptr;
            must(remote.pointer(&pointer));
            EXPECT_TRUE(holds({pointer, MiB}, 1));
            fill({pointer, MiB}, 2);
            Blob beyond(8);
            EXPECT_EQ(remote.get(all_of(beyond), 2 * MiB), UCS_ERR_INVALID_ADDR);
            EXPECT_TRUE(logged_once("out of bounds"));
            wire.signal();
        },
        [](const CounterValues& counters) { EXPECT_EQ(counters.at("cache_misses"), 1U); });
}

TEST_F(HeapPeers, FreedMemoryGoesBackThoughAPeerHasItMappedAndUcxIsTold)
{
    static constexpr std::size_t size = 200 * MiB;
    play(
        [](const UcpSession& session, ucp_ep_h ep, const Wire& wire) {
            const Block small = Block::filled(300 * KiB, 2);
            std::size_t unmapped = 0;
            const auto count = [](ucm_event_type_t, ucm_event_t* event, void* total) {
                *static_cast<std::size_t*>(total) += event->vm_unmapped.size;
            };
            session.send(ep, Block::filled(MiB, 1).bytes());
            must(ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, count, &unmapped));
            session.send(ep, Block::filled(size, 1).bytes());
            ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, count, &unmapped);
            EXPECT_GE(unmapped, size - 65 * MiB);
            ::malloc_trim(0);
            const std::size_t left = bytes_in_segments();
            EXPECT_LT(left, 8 * MiB);
            for (int round = 0; round < 3; ++round) {
                session.send(ep, small.bytes());
            }
            EXPECT_LE(bytes_in_segments(), left) << "the peer has filled holes";
            session.meet(wire);
        },
        [](const UcpSession& session, ucp_ep_h, const Wire& wire) {
            const Block block(size);
            for (const std::size_t length : {MiB, size, 300 * KiB, 300 * KiB, 300 * KiB}) {
                session.receive(block.bytes().slice(0, length));
                EXPECT_TRUE(holds(block.bytes().slice(0, length), length >= MiB ? 1 : 2));
            }
            session.meet(wire);
        },
        [](const CounterValues& counters) { EXPECT_GE(counters.at("mapped_bytes"), size); });
}

TEST_F(HeapPeers, BlockThatWasDiscardedOrMappedOverSendsItsNewBytes)
{
    static constexpr std::size_t size = MiB;
    const auto owner = [](const Wire& wire) {
        const Block block = Block::filled(size, 1);  // First, for UCX's hooks may replace malloc.
        const UcpSession session;
        ucp_ep_h ep = session.pair_up(wire);
        session.send(ep, block.bytes());
        EXPECT_EQ(::madvise(block.data(), size, MADV_DONTNEED), 0);
        session.send(ep, block.bytes());
        EXPECT_EQ(::mmap(block.data() + size / 2, 4 * KiB, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                  block.data() + size / 2);
        fill(block.bytes(), 2);
        session.send(ep, block.bytes());
        session.meet(wire);
    };
    run_pair(owner, [this](const Wire& wire) {
        {
            const UcpSession session;
            static_cast<void>(session.pair_up(wire));
            const Block block(size);
            for (const std::uint64_t seed : {1, 0, 2}) {
                session.receive(block.bytes());
                EXPECT_TRUE(seed == 0 ? is_zero(block.bytes()) : holds(block.bytes(), seed));
            }
            session.meet(wire);
        }
        EXPECT_EQ(counters().at("mapped_bytes"), 2 * size);
    });
}

// These lead the program's madvise and mmap past the heap. UCX 1.13 hangs with them.
TEST_F(HeapPeers, SoItDoesUnderUcxsOtherKindOfHook)
{
    if (ZIPC_NEEDS_PRELOAD != 0) {
        GTEST_SKIP() << "it needs UCX 1.22";
    }
    const Output output = shell(R"sh(UCX_MEM_MMAP_HOOK_MODE=reloc UCX_TLS=zipc,self "$ZIPC" run \
        --shared-heap "$BUILD/heap-tests" --gtest_filter='HeapPeers.BlockThatWasDiscarded*')sh");
    EXPECT_TRUE(output.has("[  PASSED  ] 1 test")) << output.text;
}

}  // namespace
}  // namespace zipc::test
