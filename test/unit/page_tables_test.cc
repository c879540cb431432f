#include "host/mem/page_tables.h"

#include "base/ids.h"
#include "base/own_memory.h"
#include "support/fixture.h"
#include "support/user_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <random>

namespace zipc::test {
namespace {

// In a new file, these are the pages that something has touched.
std::size_t resident_pages(Bytes bytes)
{
    const std::size_t lead = raw(address_of(bytes.data)) % page_size();
    std::vector<unsigned char> pages(divide_up(lead + bytes.size, page_size()));
    EXPECT_EQ(::mincore(bytes.data - lead, lead + bytes.size, pages.data()), 0);
    return std::count(pages.begin(), pages.end(), 1);
}

TEST(PageTables, VouchOnlyForPagesThatExist)
{
    constexpr std::size_t size = MiB + 4 * KiB;
    std::mt19937 random(7);
    for (int round = 0; round < 40; ++round) {
        const UserMemory memory(MemorySource::memfd, size);
        const std::size_t file_size = round_up(random() % size, page_size());
        ASSERT_EQ(::ftruncate(memory.file(), static_cast<off_t>(file_size)), 0);
        if (populate_pages(memory.bytes().slice(0, 0), Access::read_only) == EINVAL) {
            GTEST_SKIP() << "this kernel cannot populate page tables";
        }
        host::PageTables tables(memory.bytes(), host::PageTables::Holes::possible);
        for (int turn = 0; turn < 60; ++turn) {
            const std::size_t start = random() % size;
            const std::size_t length =
                1 + random() % std::min(size - start, (200 * KiB) >> (random() % 8));
            const Bytes part = memory.bytes().slice(start, length);
            if (tables.fill(part)) {
                ASSERT_LE(start + length, file_size);
                ASSERT_EQ(resident_pages(part),
                          divide_up(start + length, page_size()) - start / page_size());
            } else {
                ASSERT_GT(round_up(start + length, Mapping::fault_size), file_size);
            }
        }
    }
}

TEST(PageTables, LargeSharedMappingsStartWhereAFaultDoes)
{
    // Not each: there may be no room at the aligned address.
    std::vector<SharedMemory> memories;
    unsigned aligned = 0;
    for (std::size_t pages = 1; pages <= 16; ++pages) {
        auto memory = SharedMemory::make("test", 64 * MiB + pages * page_size());
        ASSERT_TRUE(memory);
        aligned += raw(address_of(memory->mapping.data())) % Mapping::fault_size == 0 ? 1 : 0;
        memories.push_back(std::move(*memory));
    }
    EXPECT_GE(aligned, 12);
}

}  // namespace
}  // namespace zipc::test
