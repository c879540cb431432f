// UCP's registrations are cached, rounded and cut short. Keys and transfers must depend on the
// buffer's own memory alone.

#include "cuda/gpu_test.h"
#include "support/uct_v2.h"

#if ZIPC_SINCE(16)

namespace zipc::test {
namespace {

constexpr std::size_t piece_size = GpuBuffer::piece_size;

// The key that UCP packs for a buffer, out of whatever registration its cache holds.
Offer offer_of(const GpuPeer& peer, const UctWindow& registration, Bytes buffer)
{
    Offer offer{on_device(buffer), Blob(UINT8_MAX)};
    const abi::PackParams plain{};
    must(abi::uct_md_mkey_pack_v2(peer.session.md, registration.handle(), buffer.data, buffer.size,
                                  &plain, offer.key.data()));
    return offer;
}

class Registration : public GpuTest {
protected:
    struct Case {
        Bytes registered;
        Bytes buffer;
        std::function<void()> after_first_use = [] {};
    };

    // Both processes lay their memory out alike. The initiator gets and puts the whole buffer.
    template <typename Memory>
    void check() const
    {
        const auto owner = [](const Wire& wire) {
            const GpuPeer peer(wire);
            const Memory memory;
            const Case layout = memory.layout();
            const UctWindow window(peer.session, layout.registered);
            gpu_fill(layout.buffer, 1);
            offer_of(peer, window, layout.buffer).send(wire);
            wire.wait();
            layout.after_first_use();
            wire.meet();
            EXPECT_TRUE(gpu_holds(layout.buffer, 2));
        };
        run_pair(owner, [](const Wire& wire) {
            const GpuPeer peer(wire);
            const Memory memory;
            const Case layout = memory.layout();
            const UctRemote remote = peer.receive_window(wire);
            GpuTransfers transfers(peer.session, layout.registered);
            EXPECT_EQ(transfers.get(remote, layout.buffer), UCS_INPROGRESS);
            must(transfers.finish());
            EXPECT_TRUE(gpu_holds(layout.buffer, 1));
            EXPECT_EQ(transfers.put(remote, layout.buffer.slice(0, 1), layout.buffer.size),
                      UCS_ERR_INVALID_ADDR);
            EXPECT_TRUE(logged_once("out of bounds"));
            layout.after_first_use();
            wire.meet();
            gpu_fill(layout.buffer, 2);
            EXPECT_EQ(transfers.put(remote, layout.buffer), UCS_INPROGRESS);
            must(transfers.finish());
            wire.signal();
        });
    }

    struct Segment {
        GpuBuffer pieces{4 * piece_size, GpuMemory::virtual_by_file};
    };
};

TEST_F(Registration, PiecesBesideTheBufferAreUnmapped)
{
    struct Memory : Segment {
        [[nodiscard]] Case layout() const
        {
            return {pieces.bytes(), pieces.slice(piece_size + 5, 3 * MiB), [this] {
                        pieces.unmap_piece(0);
                        pieces.unmap_piece(3);
                    }};
        }
    };
    check<Memory>();
}

TEST_F(Registration, EndsWithinAPieceAndBeforeTheBufferDoes)
{
    struct Memory : Segment {
        [[nodiscard]] Case layout() const
        {
            return {pieces.slice(0, 4 * MiB + 4 * KiB), pieces.slice(4 * MiB - MiB / 2, MiB)};
        }
    };
    check<Memory>();
}

TEST_F(Registration, EndsBeforeTheBufferBegins)
{
    struct Memory : Segment {
        [[nodiscard]] Case layout() const
        {
            return {pieces.slice(0, piece_size), pieces.slice(5 * MiB, 2 * MiB)};
        }
    };
    check<Memory>();
}

// As with gdr_copy loaded.
TEST_F(Registration, IsRoundedOverItsNeighbours)
{
    struct Memory {
        [[nodiscard]] Case layout() const
        {
            const Bytes buffer = neighbours[1].bytes();
            const std::size_t skew = on_device(buffer) % (64 * KiB);
            return {{buffer.data - skew, round_up(skew + buffer.size, 64 * KiB)}, buffer};
        }

        std::array<GpuBuffer, 3> neighbours{GpuBuffer(4 * KiB), GpuBuffer(4 * KiB),
                                            GpuBuffer(4 * KiB)};
    };
    check<Memory>();
}

TEST_F(Registration, KeyOverLegacyMemoryNeverReachesPastIt)
{
    const auto owner = [](const Wire& wire) {
        const GpuPeer peer(wire);
        const GpuBuffer buffer(MiB);
        gpu_fill(buffer.bytes(), 1);
        const UctWindow window(peer.session, buffer.slice(0, KiB));
        offer_of(peer, window, buffer.bytes()).send(wire);
        wire.wait();
    };
    run_pair(owner, [](const Wire& wire) {
        const GpuPeer peer(wire);
        const UctRemote remote = peer.receive_window(wire);
        EXPECT_TRUE(remote_holds(peer.session, remote, KiB, 1));
        EXPECT_FALSE(remote_holds(peer.session, remote, KiB + 1, 1));
        EXPECT_TRUE(logged_once("out of bounds"));
        wire.signal();
    });
}

class UcpRegistration : public GpuTest {
protected:
    void SetUp() override
    {
        if (!ucp_knows_virtual_memory) {
            GTEST_SKIP() << no_virtual_memory;
        }
    }

    // Both processes register the first part and drop it, and then use the second part.
    void check(std::size_t first_size, std::size_t offset, std::size_t size,
               std::optional<std::size_t> unmapped_piece) const
    {
        const auto owner = [&](const Wire& wire) {
            const UcpGpuPeer peer(wire);
            const GpuBuffer segment(4 * piece_size, GpuMemory::virtual_by_file);
            static_cast<void>(UcpWindow(peer.session, segment.slice(0, first_size)).offer());
            gpu_fill(segment.slice(offset, size), 1);
            const UcpWindow window(peer.session, segment.slice(offset, size));
            const Offer offer = window.offer();
            if (unmapped_piece) {
                segment.unmap_piece(*unmapped_piece);
            }
            offer.send(wire);
            peer.session.wait(wire);
            peer.session.send(peer.ep, segment.slice(offset, size));
            peer.session.meet(wire);
        };
        run_pair(owner, [&](const Wire& wire) {
            const UcpGpuPeer peer(wire);
            const GpuBuffer segment(4 * piece_size, GpuMemory::virtual_by_file);
            static_cast<void>(UcpWindow(peer.session, segment.slice(0, first_size)).offer());
            const Bytes local = segment.slice(offset, size);
            must(UcpRemote(peer.session, peer.ep, Offer::receive(wire)).get(local));
            EXPECT_TRUE(gpu_holds(local, 1));
            gpu_fill(local, 2);
            wire.signal();
            peer.session.receive(local);
            EXPECT_TRUE(gpu_holds(local, 1));
            peer.session.meet(wire);
        });
        EXPECT_EQ(take_counters().at("gpu_to_gpu_bytes"), 2 * size);
    }
};

TEST_F(UcpRegistration, LiveKeyOutlastsAPieceThatOnlyAnEarlierKeyCovered)
{
    check(8 * MiB, 0, 3 * MiB, 3);
}

TEST_F(UcpRegistration, BufferCrossesTheEndOfAnEarlierOne)
{
    check(4 * MiB + 4 * KiB, 4 * MiB - MiB / 2, MiB, std::nullopt);
}

TEST_F(UcpRegistration, VirtualMemoryOnTheHostIsCarriedOnEitherSide)
{
    if (!is_possible([] {
            const Gpu gpu;
            const GpuBuffer buffer(MiB, GpuMemory::virtual_on_host);
        })) {
        GTEST_SKIP() << "the driver cannot allocate this kind of memory";
    }
    constexpr std::size_t size = 3 * MiB;
    for (const bool is_local : {true, false}) {
        const auto owner = [&](const Wire& wire) {
            const UcpGpuPeer peer(wire);
            const GpuBuffer buffer(size, is_local ? GpuMemory::legacy : GpuMemory::virtual_on_host);
            gpu_fill(buffer.bytes(), 1);
            const UcpWindow window(peer.session, buffer.bytes());
            window.offer().send(wire);
            peer.session.meet(wire);
        };
        run_pair(owner, [&](const Wire& wire) {
            const UcpGpuPeer peer(wire);
            const GpuBuffer local(size, is_local ? GpuMemory::virtual_on_host : GpuMemory::legacy);
            must(UcpRemote(peer.session, peer.ep, Offer::receive(wire)).get(local.bytes()));
            EXPECT_TRUE(gpu_holds(local.bytes(), 1));
            peer.session.meet(wire);
        });
        EXPECT_EQ(take_counters().at("gpu_to_gpu_bytes"), size);
    }
}

TEST_F(GpuTest, PinnedHostMemoryServesAsALocalBuffer)
{
    run_pair(exposing(KiB, 1), [](const Wire& wire) {
        const GpuPeer peer(wire);
        Blob pinned(KiB);
        must(cuMemHostRegister(pinned.data(), pinned.size(), 0));
        must(peer.receive_window(wire).get(all_of(pinned)));
        EXPECT_TRUE(holds(all_of(pinned), 1));
        must(cuMemHostUnregister(pinned.data()));
        wire.signal();
    });
}

}  // namespace
}  // namespace zipc::test

#endif
