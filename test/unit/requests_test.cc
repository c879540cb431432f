#include "base/own_memory.h"
#include "host/common/atomics.h"
#include "host/rma/path.h"
#include "host/target/request_executor.h"
#include "support/fixture.h"

#include <random>

namespace zipc::test {
namespace {

TEST(OwnMemory, ProbeSeesEveryPagesProtectionAndChangesNoByte)
{
    const std::size_t page = page_size();
    const Mapping memory = std::move(*Mapping::of_private_memory(4 * page));
    const Bytes all{memory.data(), memory.size()};
    fill(all.slice(0, 2 * page), 1);  // The third page has never been touched.
    for (const int protection : {PROT_READ | PROT_WRITE, PROT_READ, PROT_NONE}) {
        ASSERT_EQ(::mprotect(all.data + 3 * page, page, protection), 0);
        EXPECT_TRUE(is_accessible(all.slice(1, 3 * page - 1), Access::read_write));
        for (const Bytes reaching : {all, all.slice(3 * page - 1, 2), all.slice(4 * page - 1, 1)}) {
            EXPECT_EQ(is_accessible(reaching, Access::read_only), (protection & PROT_READ) != 0);
            EXPECT_EQ(is_accessible(reaching, Access::read_write), (protection & PROT_WRITE) != 0);
        }
    }
    EXPECT_FALSE(is_accessible({reinterpret_cast<std::byte*>(page), 8}, Access::read_only));
    EXPECT_TRUE(holds(all.slice(0, 2 * page), 1));
}

TEST(Pieces, PartsCoverEveryByteOnceWhereverTheyAreCut)
{
    std::mt19937 random(1);
    for (int round = 0; round < 200; ++round) {
        Blob touched(4096);
        std::vector<Piece> list;
        for (std::size_t at = 0; at < touched.size(); at += list.back().here.size) {
            list.push_back({all_of(touched).slice(
                                at, std::min<std::size_t>(1 + random() % 300, touched.size() - at)),
                            Address{at}, at});
        }
        const Pieces pieces(list.data(), list.size());
        const Partition parts(pieces.length(), 1 + random() % 700);
        for (std::size_t index = 0; index < parts.count(); ++index) {
            pieces.for_each_in(parts[PartIndex{index}], [&](const Piece& piece) {
                ASSERT_EQ(piece.here.data, &touched[raw(piece.there)]);
                for (std::byte& times : piece.here) {
                    times = static_cast<std::byte>(static_cast<int>(times) + 1);
                }
            });
        }
        ASSERT_EQ(touched, Blob(touched.size(), std::byte{1}));
    }
}

TEST(Path, IsChosenAsTheManualSays)
{
    using namespace host;
    using Kind = OperationKind;
    // Mapped, kernel path, can pull, polling, requests in flight, suits a pipeline.
    constexpr TargetState mapped{true, false, true, true, false, false};
    constexpr TargetState mapped_behind_requests{true, false, true, false, true, false};
    constexpr TargetState polling{false, true, true, true, false, false};
    constexpr TargetState polling_nearby{false, true, true, true, false, true};
    constexpr TargetState computing{false, true, true, false, false, false};
    constexpr TargetState serving{false, true, true, false, true, false};
    constexpr TargetState shut_out{false, false, false, true, false, false};
    const std::vector<std::tuple<Operation, TargetState, Path>> table{
        {{Kind::short_put, 8, 8, false}, mapped, Path::mapped},
        {{Kind::atomic, 8, 0, false}, mapped, Path::mapped},
        {{Kind::get, MiB, MiB, true}, mapped, Path::mapped},
        {{Kind::short_put, 8, 8, false}, mapped_behind_requests, Path::mapped},
        {{Kind::buffered_put, 8, 8, false}, mapped_behind_requests, Path::served},
        {{Kind::zero_copy_put, 32 * KiB, 32 * KiB, false}, polling, Path::served},
        {{Kind::zero_copy_put, 32 * KiB + 1, 32 * KiB + 1, false}, polling, Path::kernel},
        {{Kind::get, 8 * KiB, 8 * KiB, false}, polling, Path::served},
        {{Kind::get, 8 * KiB + 1, 8 * KiB + 1, false}, polling, Path::kernel},
        {{Kind::get, 8 * KiB + 1, 8 * KiB + 1, false}, polling_nearby, Path::served},
        {{Kind::zero_copy_put, MiB, 4 * MiB, false}, polling_nearby, Path::served},
        {{Kind::get, 32 * KiB, 4 * MiB, false}, polling_nearby, Path::kernel},
        {{Kind::get, 4 * KiB, 32 * KiB, false}, polling, Path::served},
        {{Kind::get, 4 * KiB, 36 * KiB, false}, polling, Path::kernel},
        {{Kind::short_get, 8, 8, false}, polling, Path::kernel},
        {{Kind::get, 8, 8, false}, computing, Path::kernel},
        {{Kind::get, 8, 8, false}, serving, Path::served},
        {{Kind::atomic, 8, 0, false}, computing, Path::served},
        {{Kind::short_get, MiB, MiB, false}, shut_out, Path::served},
        {{Kind::zero_copy_put, MiB, MiB, true}, mapped, Path::pulled},
        {{Kind::zero_copy_put, 8, 8, true}, mapped, Path::served},
        {{Kind::zero_copy_put, MiB, MiB, true}, shut_out, Path::served},
        {{Kind::short_put, MiB, MiB, true}, mapped, Path::served},
        {{Kind::atomic, 8, 0, true}, mapped, Path::served}};
    for (const auto& row : table) {
        const auto& [operation, target, path] = row;
        EXPECT_EQ(choose_path(operation, target), path) << "row " << &row - table.data();
    }
}

TEST(Requests, NoneReachesPastItsWindowWhateverItSays)
{
    using namespace host;
    constexpr std::size_t size = 100 * KiB;
    Blob space(Guarded::space_for(size));
    const Guarded target(space.data(), 8, size);
    target.arm(1);
    const auto table = std::move(*WindowTable::make());
    const auto listing = table->list({{address_of(target.inner.data), size}, WindowId::none});
    const MemoryMap map;
    OwnWindows windows(*table, map);
    const auto ring = std::make_unique<RequestRing>();
    RequestExecutor executor(*ring, {}, {0, {}, ProcessId::none});

    std::mt19937_64 random(1);
    const auto mostly = [&](std::uint64_t usual) { return random() % 8 == 0 ? random() : usual; };
    std::map<std::int32_t, unsigned> statuses;
    for (std::uint32_t position = 0; position < 20000; ++position) {
        RequestRing::Slot& slot = ring->slot_at(position);
        const std::array<std::uint64_t, 4> lengths{4, 8, random() % 200, random() % size};
        const auto length = static_cast<std::uint32_t>(mostly(lengths[random() % lengths.size()]));
        const Atomic atomic{mostly(random() % RequestRing::bulk_size), random(),
                            static_cast<std::uint32_t>(random() % 8), length};
        std::memcpy(slot.bytes.data(), &atomic, sizeof(atomic));
        slot.request = {WindowId{mostly(raw(listing->name().id))},
                        Address{mostly(raw(address_of(space.data())) + random() % space.size())},
                        SlotIndex{static_cast<std::uint32_t>(mostly(0))}, length & 0xffffffU,
                        static_cast<std::uint8_t>(mostly(random() % 5))};
        slot.state = {position + 1, UCS_INPROGRESS};
        ASSERT_NE(executor.serve(windows, MiB), 0U);
        ++statuses[slot.state.load().status];
    }
    EXPECT_TRUE(holds(target.before, Guarded::guard_seed) &&
                holds(target.after, Guarded::guard_seed));
    EXPECT_GT(statuses[UCS_OK], 1000);
    EXPECT_EQ(statuses[UCS_OK] + statuses[UCS_ERR_INVALID_PARAM] + statuses[UCS_ERR_UNREACHABLE],
              20000);
}

}  // namespace
}  // namespace zipc::test
