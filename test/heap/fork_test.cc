// A forked child gets a snapshot of the shared heap.

#include "heap/heap_test.h"
#include "support/shared.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>

#include <thread>

namespace zipc::test {
namespace {

enum class Descriptors { intact, closed, used_up };
constexpr std::array descriptor_names{"intact", "closed", "used_up"};

class Fork : public HeapTest, public testing::WithParamInterface<Descriptors> {
protected:
    static void meddle_with_descriptors()
    {
        if (GetParam() == Descriptors::closed) {
            for (int file = 256; file < 300; ++file) {
                ::dup2(STDIN_FILENO, file);
            }
        } else if (GetParam() == Descriptors::used_up) {
            const rlimit none{0, 1024};
            ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
        }
    }
};

INSTANTIATE_TEST_SUITE_P(, Fork,
                         testing::Values(Descriptors::intact, Descriptors::closed,
                                         Descriptors::used_up),
                         [](const auto& info) { return descriptor_names.at(info.index); });

TEST_P(Fork, NeitherSideSeesTheOthersLaterWrites)
{
    run_alone([] {
        std::vector<Block> blocks;
        for (const std::size_t size : {70 * KiB, 70 * MiB, MiB + 1, 5 * MiB}) {
            blocks.push_back(Block::filled(size, 1));
        }
        blocks.erase(blocks.begin() + 2);
        const auto all_hold = [&](std::uint64_t seed) {
            return std::all_of(blocks.begin(), blocks.end(),
                               [seed](const Block& block) { return holds(block.bytes(), seed); });
        };
        const auto fill_all = [&](std::uint64_t seed) {
            std::for_each(blocks.rbegin(), blocks.rend(),
                          [seed](const Block& block) { fill(block.bytes(), seed); });
        };
        const Shared<std::atomic<bool>> parent_has_written;
        meddle_with_descriptors();
        const auto child = [&] {
            spin_until([&] { return parent_has_written->load(); });
            const bool saw_the_old_bytes = all_hold(1);
            fill_all(3);
            const bool grandchild_did = status_of_child([&] { return all_hold(3); }) == 0;
            blocks.clear();
            return saw_the_old_bytes && grandchild_did;
        };
        const auto parent = [&] {
            // The last byte first, for the child copies that last.
            std::for_each(blocks.begin(), blocks.end(),
                          [](const Block& block) { block.bytes().end()[-1] ^= std::byte{1}; });
            fill_all(2);
            *parent_has_written = true;
        };
        EXPECT_EQ(status_of_child(child, parent), 0);
        EXPECT_TRUE(all_hold(2));
    });
}

TEST_P(Fork, HolesStayHolesOnBothSides)
{
    run_alone([] {
        const Block sparse(std::calloc(1024, MiB), 1024 * MiB);
        const Bytes written = sparse.bytes().slice(900 * MiB, KiB);
        fill(written, 1);
        meddle_with_descriptors();
        const auto takes_little = [&] {
            rusage usage{};
            ::getrusage(RUSAGE_SELF, &usage);
            return holds(written, 1) && usage.ru_maxrss * KiB < 200 * MiB;
        };
        EXPECT_EQ(status_of_child(takes_little), 0);
        EXPECT_TRUE(takes_little());
    });
}

using ForkedChild = HeapTest;

TEST_F(ForkedChild, SharesItsOwnNewBlocksAndNeedsNoMoreAddressSpace)
{
    run_alone([] {
        const Block inherited = Block::filled(100 * MiB, 1);
        EXPECT_EQ(status_of_child([&] {
                      return !is_shared(inherited.bytes()) && is_shared(Block(MiB).bytes());
                  }),
                  0);
        const std::size_t in_use = std::stoul(read_file("/proc/self/statm")) * ::getpagesize();
        const rlimit full{in_use + MiB, RLIM_INFINITY};
        ASSERT_EQ(::setrlimit(RLIMIT_AS, &full), 0);
        EXPECT_EQ(status_of_child([&] { return holds(inherited.bytes(), 1); }), 0);
    });
}

TEST_F(ForkedChild, GetsProtectionsAndAdviceAsWithPrivateMemory)
{
    run_alone([] {
        const Block block = Block::filled(4 * MiB, 1);
        const auto part = [&](std::size_t index) { return block.bytes().slice(index * MiB, MiB); };
        ASSERT_EQ(::mprotect(part(0).data, MiB, PROT_NONE), 0);
        ASSERT_EQ(::madvise(part(1).data, MiB, MADV_WIPEONFORK), 0);
        ASSERT_EQ(::madvise(part(2).data, MiB, MADV_DONTFORK), 0);
        EXPECT_EQ(status_of_child([&] {
                      return ::access(reinterpret_cast<char*>(block.data()), F_OK) != 0 &&
                             errno == EFAULT && ::mprotect(block.data(), MiB, PROT_READ) == 0 &&
                             holds(part(0), 1) && is_zero(part(1)) && !is_zero(part(3)) &&
                             ::msync(part(2).data, MiB, MS_ASYNC) != 0;
                  }),
                  0);
        EXPECT_FALSE(is_zero(part(1)));
    });
}

TEST_F(ForkedChild, OtherLibrariesHandlersMayUseTheHeap)
{
    run_alone([] {
        static std::optional<Block> state;
        ::pthread_atfork([] { state = Block::filled(MiB, 1); }, nullptr,
                         [] { fill(state->bytes(), 2); });
        EXPECT_EQ(status_of_child([] { return holds(state->bytes(), 2); }), 0);
        EXPECT_TRUE(holds(state->bytes(), 1));
    });
}

TEST_F(ForkedChild, ComesFromAnyThreadWhileOthersAllocate)
{
    run_alone([] {
        const auto work = [] {
            for (std::uint64_t round = 0; round < 20; ++round) {
                const Block block = Block::filled(3 * MiB, round);
                EXPECT_EQ(status_of_child([&] {
                              return holds(block.bytes(), round) && is_shared(Block(MiB).bytes());
                          }),
                          0);
            }
        };
        std::thread other(work);
        work();
        other.join();
    });
}

void fork_and_check_own_stack()
{
    volatile int on_stack = 1;
    EXPECT_EQ(status_of_child([&] { return (on_stack = on_stack + 1) == 2; }), 0);
    EXPECT_EQ(on_stack, 1);
}

TEST_F(ForkedChild, ComesFromACoroutineOrAThreadWhoseStackIsFromMalloc)
{
    run_alone([] {
        const Block coroutine_stack(MiB);
        ASSERT_TRUE(is_shared(coroutine_stack.bytes()));
        ucontext_t caller{};
        ucontext_t coroutine{};
        ::getcontext(&coroutine);
        coroutine.uc_stack = {coroutine_stack.data(), 0, MiB};
        coroutine.uc_link = &caller;
        ::makecontext(&coroutine, fork_and_check_own_stack, 0);
        ::swapcontext(&caller, &coroutine);
        EXPECT_FALSE(is_shared(coroutine_stack.bytes()));

        const Block thread_stack(MiB);
        pthread_attr_t attributes;
        pthread_t thread{};
        ::pthread_attr_init(&attributes);
        ASSERT_EQ(::pthread_attr_setstack(&attributes, thread_stack.data(), MiB), 0);
        EXPECT_FALSE(is_shared(thread_stack.bytes()));
        const auto body = [](void* none) { return fork_and_check_own_stack(), none; };
        ASSERT_EQ(::pthread_create(&thread, &attributes, body, nullptr), 0);
        ::pthread_join(thread, nullptr);
    });
}

}  // namespace
}  // namespace zipc::test
