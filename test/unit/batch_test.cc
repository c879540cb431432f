#include "copy/batch.h"
#include "cuda/driver/gather.h"
#include "support/fixture.h"

#include <random>

namespace zipc::test {
namespace {

void add(Batch& batch, std::uint64_t to, std::uint64_t from, std::size_t length,
         bool may_merge = true)
{
    batch.add({to, from, length}, {Address{to}, length}, may_merge);
}

TEST(Batch, AcceptsExactlyWhatOverlapsNothingInIt)
{
    std::mt19937 random(6);
    for (int round = 0; round < 300; ++round) {
        Batch batch;
        std::vector<bool> written(400);
        for (int step = 0; step < 40; ++step) {
            const std::size_t length = 1 + random() % 20;
            const auto first = written.begin() + random() % (written.size() - length);
            const auto to = static_cast<std::uint64_t>(first - written.begin());
            const bool is_free = std::count(first, first + length, true) == 0;
            ASSERT_EQ(batch.accepts({Address{to}, length}), is_free);
            if (is_free) {
                add(batch, to, to + 1000, length);
                std::fill_n(first, length, true);
            }
        }
    }
}

TEST(Batch, HasOneSizeClassAndABoundedLength)
{
    Batch batch;
    add(batch, 0, 0, 64 * KiB);
    EXPECT_FALSE(batch.accepts({Address{MiB}, 64 * KiB + 1}));
    for (std::size_t index = 1; index < Batch::max_copies; ++index) {
        ASSERT_FALSE(batch.is_full());
        add(batch, MiB + index, index, 1);
    }
    EXPECT_FALSE(batch.accepts({Address{2 * MiB}, 1}));

    batch.clear();
    add(batch, 0, 0, MiB + 1);
    EXPECT_TRUE(batch.is_full());
}

TEST(Batch, MergesOnlyNeighboursOnBothSidesOfOneAllocation)
{
    Batch batch;
    add(batch, 100, 500, 10);
    add(batch, 110, 510, 10);
    EXPECT_EQ(batch.copies().size(), 1);
    EXPECT_EQ(batch.longest(), 20);
    add(batch, 120, 521, 10);
    add(batch, 131, 531, 10);
    add(batch, 141, 541, 10, false);
    EXPECT_EQ(batch.copies().size(), 4);
}

TEST(GatherKernel, ThreadsCopyExactlyThePieceAtEveryAlignment)
{
    std::mt19937 random(7);
    Blob source(10 * KiB);
    Blob space(Guarded::space_for(source.size()));
    for (unsigned round = 0; round < 4000; ++round) {
        const std::size_t size = round % 2 == 0 ? random() % 70 : random() % (9 * KiB);
        const Guarded to(space.data(), round % 16, size);
        const Bytes from = all_of(source).slice(round / 16 % 16, size);
        const unsigned threads =
            round % 3 == 0 ? 1 + random() % 9 : cuda::GatherList::threads_per_block;
        to.arm(0);
        fill(from, round + 1);
        for (unsigned thread = 0; thread < threads; ++thread) {
            cuda::copy_share({raw(address_of(to.inner.data)), raw(address_of(from.data)), size},
                             thread, threads);
        }
        ASSERT_TRUE(to.has_only(round + 1)) << "round " << round;
    }
}

}  // namespace
}  // namespace zipc::test
