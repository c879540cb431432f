// Accesses that leave their key's range. UCX's own transports allow any, and Open MPI makes them.

#include "support/fixture.h"
#include "support/party.h"
#include "support/restrictions.h"

namespace zipc::test {
namespace {

class AdjacentWindows : public ProcessTest, public testing::WithParamInterface<WindowKind> {
protected:
    // Five parts, of which the owner registers all, but never packs a key for the fourth.
    static constexpr std::size_t part = 300 * KiB + 8;
    static constexpr std::size_t parts = 5;
    static constexpr std::size_t unshared = 3;

    static void own_parts(const Wire& wire)
    {
        UctSession session;
        session.pair_up(wire);
        const UctWindow allocation(session, Backing::allocated, parts * part);
        const UserMemory memory(
            GetParam() == WindowKind::private_ ? MemorySource::anonymous : MemorySource::memfd,
            parts * part);
        const Bytes bytes =
            GetParam() == WindowKind::allocated ? allocation.bytes() : memory.bytes();
        std::array<std::optional<UctWindow>, parts> windows;
        for (std::size_t index = 0; index < parts; ++index) {
            windows[index].emplace(session, bytes.slice(index * part, part));
            if (index != unshared) {
                windows[index]->offer().send(wire);
            }
        }
        wire.wait();
        windows[1].reset();
        wire.meet();
        const Bytes rest = bytes.slice(unshared * part, part);
        EXPECT_TRUE(holds(bytes.slice(0, unshared * part), 1));
        EXPECT_EQ(std::count(rest.begin(), rest.end(), std::byte{}), part);
    }

    static void access_parts(const Wire& wire, const std::function<void()>& take_warnings)
    {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        const UctRemote first(session, ep, Offer::receive(wire));
        const UctRemote second(session, ep, Offer::receive(wire));
        const UctRemote third(session, ep, Offer::receive(wire));
        static_cast<void>(Offer::receive(wire));
        const auto round_trip = [](const UctRemote& key, std::int64_t offset, std::size_t size,
                                   Layout layout, std::uint64_t seed) {
            Blob local = pattern(size, seed);
            must(key.put(all_of(local), offset, layout));
            local.assign(size, {});
            must(key.get(all_of(local), offset, layout));
            EXPECT_TRUE(holds(all_of(local), seed)) << size << " at " << offset;
        };
        for (const Layout layout : all_layouts) {
            round_trip(first, part - 4, 8, layout, 2 + raw(layout));
            round_trip(second, -20000, 40000, layout, 2 + raw(layout));
            round_trip(first, 4 * part, 100, layout, 2 + raw(layout));
        }
        must(AtomicCall{UCT_ATOMIC_OP_ADD, 8, false, 1}.start(first, 2 * part, nullptr, nullptr));
        must(first.flush());
        round_trip(first, 0, unshared * part, Layout::zcopy, 1);
        take_warnings();

        Blob other = pattern(3 * part, 9);
        EXPECT_EQ(third.put(all_of(other)), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(third.put(all_of(other).slice(0, part + 1)), UCS_ERR_INVALID_ADDR);
        EXPECT_TRUE(logged_once("out of bounds"));
        wire.meet();
        EXPECT_EQ(first.put(all_of(other)), UCS_ERR_INVALID_ADDR);
        EXPECT_TRUE(logged_once("out of bounds"));
        EXPECT_EQ(second.put(all_of(other).slice(0, 8), -8), UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(logged_once("stale"));
        wire.signal();
    }
};
INSTANTIATE_TEST_SUITE_P(, AdjacentWindows, testing::ValuesIn(all_window_kinds),
                         [](const auto& info) { return name_of(info.param); });

TEST_P(AdjacentWindows, LiveKeyReachesEveryByteThatIsSharedAndNoOther)
{
    run_pair(own_parts, [](const Wire& wire) { access_parts(wire, [] {}); });
}

TEST_P(AdjacentWindows, TheSameHoldsOnTheServedPath)
{
    run_pair(own_parts, [](const Wire& wire) {
        forbid_the_kernel_path();
        access_parts(wire, [] { EXPECT_TRUE(logged_once("slower served path")); });
    });
}

}  // namespace
}  // namespace zipc::test
