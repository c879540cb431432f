// The shared heap in a process that is short of something.

#include "heap/heap_test.h"

#include <fcntl.h>
#include <sys/resource.h>

namespace zipc::test {
namespace {

struct Limit {
    const char* name;
    decltype(RLIMIT_AS) resource;
    rlim_t value;
    const char* remedy;
};

std::size_t address_space_in_use()
{
    return std::stoul(read_file("/proc/self/statm")) * ::getpagesize();
}

class HeapLimit : public HeapTest, public testing::WithParamInterface<Limit> {};

INSTANTIATE_TEST_SUITE_P(, HeapLimit,
                         testing::Values(Limit{"descriptors", RLIMIT_NOFILE, 3, "'ulimit -n'"},
                                         Limit{"file_size", RLIMIT_FSIZE, MiB, "'ulimit -f'"},
                                         Limit{"data", RLIMIT_DATA, 4096 * MiB, "'ulimit -d"},
                                         Limit{"address_space", RLIMIT_AS, 0, "'ulimit -v'"}),
                         [](const auto& info) { return info.param.name; });

TEST_P(HeapLimit, GivesOrdinaryMemoryAndSaysSoOnce)
{
    const std::filesystem::path errors = scratch() / "errors";
    run_alone([&] {
        ::dup2(::creat(errors.c_str(), S_IRUSR | S_IWUSR), STDERR_FILENO);
        const Block all_that_it_has(60 * MiB);
        const Limit& limit = GetParam();
        rlimit values{};
        ::getrlimit(limit.resource, &values);
        values.rlim_cur = limit.value != 0 ? limit.value : address_space_in_use() + 50 * MiB;
        ASSERT_EQ(::setrlimit(limit.resource, &values), 0);
        for (int round = 0; round < 3; ++round) {
            const Block block = Block::filled(40 * MiB, round);
            EXPECT_TRUE(!is_shared(block.bytes()) && holds(block.bytes(), round));
        }
        EXPECT_EQ(SharedHeap::loaded()->usage().unshared_bytes, 120 * MiB);
    });
    const std::string text = read_file(errors);
    EXPECT_EQ(std::count(text.begin(), text.end(), '\n'), 1) << text;
    EXPECT_NE(text.find(GetParam().remedy), std::string::npos) << text;
}

using Heap = HeapTest;

TEST_F(Heap, GivesUpItsSpareAddressSpaceRatherThanFailAnAllocation)
{
    run_alone([] {
        ::close(STDERR_FILENO);
        const Block kept = Block::filled(MiB, 1);
        static_cast<void>(Block(300 * MiB));
        const rlimit full{address_space_in_use() + MiB, RLIM_INFINITY};
        ASSERT_EQ(::setrlimit(RLIMIT_AS, &full), 0);
        const Block too_large_for_any_segment(380 * MiB);
        EXPECT_NE(too_large_for_any_segment.data(), nullptr);
        EXPECT_TRUE(holds(kept.bytes(), 1) && is_shared(kept.bytes()));
    });
}

TEST_F(Heap, OutlivesItsDescriptorsAndLeavesTheirSuccessorsAlone)
{
    const std::filesystem::path path = scratch() / "own";
    run_alone([&] {
        std::optional early = Block::filled(40 * MiB, 1);
        const int number =
            SharedHeap::loaded()->segment_holding({address_of(early->data()), 1}).file;
        ASSERT_GT(number, 9) << "shell scripts name the low numbers";
        ASSERT_EQ(::dup2(::creat(path.c_str(), S_IRUSR | S_IWUSR), number), number);

        const Block late = Block::filled(MiB, 2);
        EXPECT_TRUE(is_shared(late.bytes()) && holds(early->bytes(), 1));
        EXPECT_GE(bytes_in_segments(), MiB);
        EXPECT_EQ(count_mappings("zipc-heap"), 2U);
        early.reset();
        EXPECT_EQ(count_mappings("zipc-heap"), 1U);
        EXPECT_EQ(::write(number, "mine", 4), 4);
    });
    EXPECT_EQ(read_file(path), "mine");
}

TEST_F(Heap, TakesFewDescriptorsAndMappingsForManyBlocks)
{
    run_alone([] {
        const std::size_t descriptors = count_descriptors();
        std::vector<Block> blocks;
        while (blocks.size() < 100'000) {
            blocks.emplace_back(64 * KiB);
        }
        EXPECT_TRUE(is_shared(blocks.back().bytes()));
        EXPECT_LE(count_descriptors(), descriptors + 14);
        EXPECT_LE(count_mappings("zipc-heap"), 14U);
    });
}

}  // namespace
}  // namespace zipc::test
