// The shared heap behaves as malloc does.

#include "heap/heap_test.h"
#include "support/user_memory.h"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>

#include <random>
#include <thread>

namespace zipc::test {
namespace {

using Malloc = HeapTest;
constexpr std::size_t page = 4 * KiB;

TEST_F(Malloc, WholeFamilySharesLargeBlocksAndOnlyThose)
{
    run_alone([] {
        const std::map<std::string, std::function<void*(std::size_t)>> family{
            {"malloc", std::malloc},
            {"calloc", [](std::size_t size) { return std::calloc(size / 8, 8); }},
            {"realloc", [](std::size_t size) { return std::realloc(std::malloc(1), size); }},
            {"reallocarray", [](std::size_t size) { return ::reallocarray(nullptr, size / 8, 8); }},
            {"aligned_alloc", [](std::size_t size) { return std::aligned_alloc(64, size); }},
            {"memalign", [](std::size_t size) { return ::memalign(64, size); }},
            {"valloc", ::valloc},
            {"pvalloc", ::pvalloc},
            {"posix_memalign", [](std::size_t size) {
                 void* block = nullptr;
                 return ::posix_memalign(&block, 64, size) == 0 ? block : nullptr;
             }}};
        for (const auto& [name, allocate] : family) {
            for (const std::size_t size : {60 * KiB, 64 * KiB, 3 * MiB + 64}) {
                const Block block(allocate(size), size);
                EXPECT_EQ(is_shared(block.bytes()), size >= 64 * KiB) << name << ' ' << size;
                const Bytes usable{block.data(), ::malloc_usable_size(block.data())};
                ASSERT_GE(usable.size, size) << name;
                fill(usable, size);
                const Block neighbour = Block::filled(size, 1);
                EXPECT_TRUE(holds(usable, size)) << name;
            }
        }
        struct alignas(256) Aligned {
            std::array<std::byte, MiB> bytes;
        };
        EXPECT_TRUE(is_shared({std::make_unique<Aligned>()->bytes.data(), MiB}));
        Blob vector(MiB);
        EXPECT_TRUE(is_shared(all_of(vector)));
    });
}

TEST_F(Malloc, KeepsAnyAlignmentAndRefusesWhatGlibcRefuses)
{
    run_alone([] {
        for (std::size_t alignment = 8; alignment <= 256 * MiB; alignment *= 4) {
            const Block block(::memalign(alignment, 100 * KiB), 100 * KiB);
            EXPECT_TRUE(is_shared(block.bytes()));
            EXPECT_EQ(raw(address_of(block.data())) % alignment, 0U) << alignment;
        }
        void* untouched = &untouched;
        for (const std::size_t bad : {0, 4, 24}) {
            EXPECT_EQ(::posix_memalign(&untouched, bad, MiB), EINVAL);
        }
        const volatile std::size_t too_much = SIZE_MAX / 2;
        EXPECT_EQ(::posix_memalign(&untouched, 64, too_much), ENOMEM);
        EXPECT_EQ(untouched, &untouched);
        EXPECT_EQ(Block(std::calloc(too_much, 4), 0).data(), nullptr);
        EXPECT_EQ(errno, ENOMEM);

        // Whether the kernel grants this much depends on its policy.
        constexpr std::size_t vast = 512 * 1024 * MiB;
        const bool is_granted = ::mmap(nullptr, vast, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
        EXPECT_EQ(Block(vast).data() != nullptr, is_granted);

        errno = EDOM;
        static_cast<void>(Block::filled(200 * MiB, 1));
        EXPECT_EQ(errno, EDOM);
    });
}

// Each thread checks its own blocks, so an overlap or a wrong purge shows as a wrong byte.
TEST_F(Malloc, RandomCallsOfSeveralThreadsKeepEveryByte)
{
    const auto work = [](unsigned seed) {
        std::mt19937_64 random(seed);
        std::vector<std::pair<Block, std::uint64_t>> blocks;
        const auto any_size = [&] {
            return 1 + random() % (std::size_t{1} << (12 + random() % 12));
        };
        for (int step = 0; step < 500 && !testing::Test::HasFailure(); ++step) {
            const std::uint64_t choice = blocks.empty() ? 0 : random() % 8;
            if (choice < 3) {
                const std::size_t size = any_size();
                Block block = choice == 0 ? Block(std::calloc(size, 1), size) : Block(size);
                EXPECT_TRUE(choice != 0 || is_zero(block.bytes())) << "seed " << seed;
                fill(block.bytes(), step);
                blocks.emplace_back(std::move(block), step);
                continue;
            }
            std::swap(blocks[random() % blocks.size()], blocks.back());
            auto& [block, contents] = blocks.back();
            const std::size_t old_size = block.bytes().size;
            if (choice < 5) {
                block.resize(choice == 3 ? any_size() : old_size + random() % (64 * KiB));
            }
            EXPECT_TRUE(holds({block.data(), std::min(old_size, block.bytes().size)}, contents))
                << "seed " << seed << ", step " << step;
            choice < 5 ? fill(block.bytes(), contents) : blocks.pop_back();
            if (step % 100 == 0) {
                ::malloc_trim(0);
            }
        }
    };
    run_alone([&] {
        const std::size_t before = SharedHeap::loaded()->usage().shared_bytes;
        std::vector<std::thread> threads;
        for (unsigned seed = 1; seed <= 4; ++seed) {
            threads.emplace_back(work, seed);
        }
        std::for_each(threads.begin(), threads.end(), std::mem_fn(&std::thread::join));
        EXPECT_EQ(SharedHeap::loaded()->usage().shared_bytes, before);
        EXPECT_GT(SharedHeap::loaded()->usage().peak_shared_bytes, 8 * MiB);
    });
}

TEST_F(Malloc, BlocksThatGrowBySmallStepsSeldomMove)
{
    run_alone([] {
        std::array blocks{Block::filled(64 * KiB, 0), Block::filled(64 * KiB, 1)};
        std::size_t moves = 0;
        for (std::size_t size = 64 * KiB; size <= 40 * MiB; size += 16 * KiB) {
            for (Block& block : blocks) {
                const Address before = address_of(block.data());
                block.resize(size);
                moves += address_of(block.data()) != before ? 1 : 0;
            }
        }
        EXPECT_LT(moves, 70U);
        blocks[1].resize(KiB);
        EXPECT_TRUE(holds(blocks[0].bytes().slice(0, 64 * KiB), 0) && holds(blocks[1].bytes(), 1));
        EXPECT_FALSE(is_shared(blocks[1].bytes()));
        blocks[0].resize(0);
        EXPECT_EQ(SharedHeap::loaded()->usage().shared_bytes, 0U);
    });
}

TEST_F(Malloc, FreedMemoryGoesBackToTheSystem)
{
    run_alone([] {
        std::vector<Block> blocks;
        blocks.reserve(400);
        while (blocks.size() < blocks.capacity()) {
            blocks.push_back(Block::filled(MiB, 1));
        }
        EXPECT_GE(bytes_in_segments(), 400 * MiB);
        for (std::size_t index = 0; index < blocks.size(); ++index) {
            if (index % 8 != 0) {
                blocks[index].resize(1);
            }
        }
        EXPECT_LE(bytes_in_segments(), (50 + 75) * MiB);
        blocks.clear();
        EXPECT_LE(bytes_in_segments(), 65 * MiB);
        EXPECT_EQ(::malloc_trim(0), 1);
        EXPECT_EQ(bytes_in_segments(), 0U);
    });
}

TEST_F(Malloc, LoopOverLargeTemporariesKeepsThemUntilItTrims)
{
    run_alone([] {
        constexpr std::size_t size = 100 * MiB;
        spin_until([] {
            const Block temporary(size);
            const bool was_kept = !is_zero(temporary.bytes().slice(size - KiB, KiB));
            fill(temporary.bytes(), 1);
            return was_kept;
        });
        EXPECT_GE(bytes_in_segments(), size);
        ::malloc_trim(0);
        static_cast<void>(Block::filled(size, 1));
        EXPECT_LE(bytes_in_segments(), 65 * MiB);
    });
}

TEST_F(Malloc, MemoryThatIsNeverWrittenTakesLittle)
{
    run_alone([] {
        for (int round = 0; round < 6; ++round) {
            const Block sparse(std::calloc(2048, MiB), 2048 * MiB);
            ASSERT_TRUE(is_shared(sparse.bytes()));
            EXPECT_LE(bytes_in_segments(), (round < 5 ? 72 : 24) * MiB) << round;
        }
    });
}

TEST_F(Malloc, AdviceWorksAsOnPrivateMemory)
{
    run_alone([] {
        const Block block = Block::filled(8 * MiB, 1);
        const std::size_t resident = bytes_in_segments();
        const Bytes end = block.bytes().slice(4 * MiB, 4 * MiB);
        ASSERT_EQ(::madvise(end.data, end.size - 1, MADV_DONTNEED), 0);
        EXPECT_LE(bytes_in_segments(), resident - 3 * MiB);
        EXPECT_TRUE(is_zero(end) && holds(block.bytes().slice(0, 4 * MiB), 1));
        for (const int advice : {MADV_FREE, MADV_WILLNEED, MADV_DONTDUMP, MADV_WIPEONFORK}) {
            EXPECT_EQ(::madvise(end.data, end.size, advice), 0) << advice;
        }
        EXPECT_EQ(::madvise(block.data() + 1, page, MADV_DONTNEED), -1);
        EXPECT_EQ(errno, EINVAL);
        EXPECT_TRUE(holds(block.bytes().slice(0, 4 * MiB), 1) && is_shared(block.bytes()));
    });
}

TEST_F(Malloc, BlockMayBeFreedWhateverWasDoneToItsMapping)
{
    run_alone([] {
        const UserMemory file(MemorySource::memfd, page);
        fill(file.bytes(), 7);
        const std::vector<std::function<bool(std::byte*)>> changes{
            [](std::byte* at) { return ::mprotect(at, page, PROT_NONE) == 0; },
            [](std::byte* at) { return ::mlock(at, page) == 0; },
            [](std::byte* at) { return ::munmap(at, page) == 0; },
            [&](std::byte* at) {
                return ::mmap(at, page, PROT_WRITE, MAP_SHARED | MAP_FIXED, file.file(), 0) == at &&
                       !is_shared({at, 1}) && ::madvise(at - page, 3 * page, MADV_DONTNEED) == 0;
            }};
        for (const auto& change : changes) {
            std::optional block = Block::filled(MiB, 1);
            const Address address = address_of(block->data());
            ASSERT_TRUE(change(block->data() + page));
            block.reset();
            ::malloc_trim(0);
            EXPECT_EQ(bytes_in_segments(), 0U);
            block.emplace(std::calloc(MiB, 1), MiB);
            EXPECT_EQ(address_of(block->data()), address);
            EXPECT_TRUE(is_shared(block->bytes()) && is_zero(block->bytes()));
            fill(block->bytes(), 2);
        }
        EXPECT_TRUE(holds(file.bytes(), 7));
    });
}

// UCX and Open MPI patch the code that dlsym gives them, which has to be the C library's.
TEST_F(Malloc, HooksOfOtherLibrariesStillFindTheCLibrary)
{
    for (const char* name : {"madvise", "mmap", "munmap", "mremap"}) {
        Dl_info found{};
        ASSERT_NE(::dladdr(::dlsym(RTLD_DEFAULT, name), &found), 0);
        EXPECT_NE(std::string(found.dli_fname).find("libc.so"), std::string::npos) << name;
    }
}

}  // namespace
}  // namespace zipc::test
