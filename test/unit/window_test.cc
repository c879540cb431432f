#include "support/fixture.h"
#include "window/remote_window.h"

#include <sys/resource.h>

#include <random>
#include <set>

namespace zipc::test {
namespace {

using namespace std::chrono_literals;

constexpr Range some_range{Address{0x1000}, 0x100};
constexpr Key some_key{MemoryKind::host, ProcessId{7}, {SlotIndex{3}, WindowId{9}}, some_range};

TEST(Key, SurvivesPacking)
{
    const auto key = unpack_key(pack_key(some_key));
    ASSERT_TRUE(key);
    EXPECT_EQ(compare_keys(*key, some_key), 0);
    EXPECT_EQ(key->window.slot, some_key.window.slot);
}

TEST(Key, IsRefusedWithAnyOneBitFlipped)
{
    for (std::size_t bit = 0; bit < 8 * sizeof(PackedKey); ++bit) {
        PackedKey packed = pack_key(some_key);
        reinterpret_cast<std::byte*>(&packed)[bit / 8] ^= std::byte{1} << bit % 8;
        const auto key = unpack_key(packed);
        ASSERT_FALSE(key) << "bit " << bit;
        EXPECT_NE(key.error().text.find(bit < 8 ? "wire version" : "damaged"), std::string::npos);
    }
}

TEST(Key, ComparesByItsWholeIdentity)
{
    std::vector<Key> larger(4, some_key);
    larger[0].owner = ProcessId{8};
    larger[1].window.id = WindowId{10};
    larger[2].range.base = Address{0x1001};
    larger[3].range.length = 0x101;
    for (const Key& other : larger) {
        EXPECT_LT(compare_keys(some_key, other), 0);
        EXPECT_GT(compare_keys(other, some_key), 0);
    }
}

TEST(Key, NarrowsButNeverWidens)
{
    const auto narrow = [](std::uint64_t base, std::size_t length) {
        const Range range = narrowed(some_range, Range{Address{base}, length});
        return std::pair<std::uint64_t, std::uint64_t>(raw(range.base), range.length);
    };
    using Pair = std::pair<std::uint64_t, std::uint64_t>;
    EXPECT_EQ(narrow(0x1010, 0x20), Pair(0x1010, 0x20));
    EXPECT_EQ(narrow(0x0f00, 0x1000), Pair(0x1000, 0x100));
    EXPECT_EQ(narrow(0x1080, SIZE_MAX), Pair(0x1080, 0x80));
    EXPECT_EQ(narrow(0x2000, 8), Pair(0x1100, 0));
    EXPECT_EQ(narrow(0x10, 8), Pair(0x1000, 0));
}

TEST(Table, ReusesSlotsButNeverIds)
{
    const auto table = std::move(*WindowTable::make());
    const auto view = TableView::map(table->file());
    std::optional first = table->list({some_range});
    const WindowName old_name = first->name();
    EXPECT_EQ(view->read(old_name)->range.length, some_range.length);

    first.reset();
    const std::optional second = table->list({some_range});
    EXPECT_EQ(second->name().slot, old_name.slot);
    EXPECT_FALSE(view->read(old_name));
    EXPECT_TRUE(view->read(second->name()));
    EXPECT_FALSE(view->read({SlotIndex{UINT32_MAX}, second->name().id}));
}

TEST(Table, SaysWhenItIsFullAndRecovers)
{
    const auto table = std::move(*WindowTable::make());
    std::vector<WindowTable::Listing> listings;
    while (auto listing = table->list({some_range})) {
        listings.push_back(std::move(*listing));
    }
    EXPECT_EQ(listings.size(), WindowTable::max_windows);
    listings.pop_back();
    EXPECT_TRUE(table->list({some_range}));
}

TEST(RangeIndex, FindsExactlyWhatASearchOfAllRangesFinds)
{
    std::mt19937_64 random(1);
    const auto any_range = [&] {
        return Range{Address{random() % (64 * MiB)},
                     1 + random() % (std::size_t{1} << random() % 26)};
    };
    RangeIndex<SlotIndex> index;
    std::map<SlotIndex, Range> ranges;
    for (unsigned step = 0; step < 2000; ++step) {
        const SlotIndex value{static_cast<std::uint32_t>(random() % 300)};
        if (const auto old = ranges.extract(value)) {
            index.erase(old.mapped(), value);
        } else {
            index.insert(ranges[value] = any_range(), value);
        }
        const Range wanted = any_range();
        std::multiset<SlotIndex> found;
        std::multiset<SlotIndex> expected;
        index.for_each_overlapping(wanted, [&](SlotIndex each) { found.insert(each); });
        for (const auto& [each, range] : ranges) {
            if (range.overlaps(wanted)) {
                expected.insert(each);
            }
        }
        ASSERT_EQ(found, expected) << step;
    }
}

class Processes : public testing::Test {
protected:
    static std::shared_ptr<LocalProcess> start() { return *LocalProcess::start({"", "", 10s}); }

    Result<RemoteWindow> open(const WindowTable::Listing& listing, Range range)
    {
        return RemoteWindow::open(*initiator_,
                                  {MemoryKind::host, owner_->id(), listing.name(), range});
    }

    std::shared_ptr<LocalProcess> owner_ = start();
    std::shared_ptr<LocalProcess> initiator_ = start();
};

TEST_F(Processes, KeyCannotClaimMoreThanItsWindow)
{
    const auto listing = owner_->table().list({some_range});
    EXPECT_TRUE(open(*listing, some_range));
    EXPECT_EQ(open(*listing, {some_range.base, some_range.length + 1}).error().status,
              UCS_ERR_INVALID_PARAM);
}

TEST_F(Processes, EmptyWindowAdmitsNoByteWithOrWithoutABase)
{
    for (const Address base : {Address{0}, some_range.base}) {
        const auto listing = owner_->table().list({{base, 0}});
        const auto window = open(*listing, {base, 0});
        ASSERT_TRUE(window);
        EXPECT_TRUE(window->admits(owner_->id(), {base, 0}));
        EXPECT_FALSE(window->admits(owner_->id(), {base, 1}));
    }
}

TEST_F(Processes, DepartureOfAnOwnerIsHeardAndEndsItsWindows)
{
    auto listing = owner_->table().list({some_range});
    const auto window = open(*listing, some_range);
    const ProcessId id = owner_->id();
    std::atomic<bool> heard{false};
    const Subscription subscription = initiator_->on_revocation([&] { heard = true; });

    listing.reset();
    owner_.reset();
    spin_until([&] { return heard.load(); });
    EXPECT_EQ(window->refusal(id, some_range).status, UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(initiator_->peer(id).error().status, UCS_ERR_UNREACHABLE);
}

}  // namespace
}  // namespace zipc::test
