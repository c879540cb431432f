#include "base/counters.h"
#include "base/ids.h"
#include "base/log.h"
#include "base/mapping.h"
#include "base/report.h"
#include "base/thread.h"
#include "support/fixture.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <random>

namespace zipc::test {
namespace {

using Base = ProcessTest;

TEST(Range, ContainsAgreesWithArithmeticThatCannotWrap)
{
    std::mt19937_64 random(1);
    const auto near_an_edge = [&] { return random() % 2 == 0 ? random() % 9 : ~(random() % 9); };
    for (int round = 0; round < 100000; ++round) {
        const std::uint64_t base = near_an_edge();
        const Range outer{Address{base}, std::min(near_an_edge(), ~base)};
        const Range inner{Address{near_an_edge()}, near_an_edge()};
        const bool expected =
            raw(inner.base) >= base &&
            __uint128_t{raw(inner.base)} + inner.length <= __uint128_t{base} + outer.length;
        ASSERT_EQ(outer.contains(inner), expected) << "round " << round;
    }
}

TEST(Log, UsersTextStaysOneLineOfText)
{
    report(failure(UCS_ERR_INVALID_PARAM, "%s", "a\nb %n %s"));
    EXPECT_TRUE(logged_once("zipc: a?b %n %s"));
}

TEST(Log, NoExceptionPassesTheGuard)
{
    EXPECT_EQ(guarded([]() -> ucs_status_t { throw std::bad_alloc(); }), UCS_ERR_NO_MEMORY);
    EXPECT_TRUE(logged_once("out of host memory"));
    EXPECT_EQ(guarded([]() -> ssize_t { throw std::logic_error("x"); }), UCS_ERR_IO_ERROR);
    EXPECT_TRUE(logged_once("internal fault"));
}

TEST(SharedFile, CannotBeShrunkOrMappedPastItsEnd)
{
    const auto file = make_shared_file("test", 8 * KiB);
    ASSERT_TRUE(file);
    EXPECT_NE(::ftruncate(file->get(), 0), 0);
    EXPECT_TRUE(Mapping::of_file(*file, 8 * KiB, Access::read_only));
    EXPECT_FALSE(Mapping::of_file(*file, 8 * KiB + 1, Access::read_only));
}

TEST(SharedFile, IsRefusedIfUnsealed)
{
    const Descriptor file(::memfd_create("test", MFD_CLOEXEC));
    ASSERT_EQ(::ftruncate(file.get(), 4 * KiB), 0);
    EXPECT_FALSE(Mapping::of_file(file, 4 * KiB, Access::read_only));
}

TEST_F(Base, FileSizeLimitGivesAnErrorAndNoSignal)
{
    run_alone([] {
        const rlimit limit{64 * MiB, 64 * MiB};
        ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &limit), 0);
        EXPECT_TRUE(make_shared_file("test", 64 * MiB));
        EXPECT_EQ(make_shared_file("test", 64 * MiB + 1).error().status, UCS_ERR_EXCEEDS_LIMIT);
    });
}

TEST_F(Base, ForkedChildHasNoneOfOurDescriptorsOrCounts)
{
    const ForkStamp stamp;
    const auto memory = SharedMemory::make("forked-test", KiB);
    Counters counted;
    counted.add(Counter::mapped_atomics);
    run_alone([&] {
        EXPECT_TRUE(stamp.inherited());
        EXPECT_EQ(::fcntl(memory->file.get(), F_GETFD), -1);
        EXPECT_EQ(count_mappings("forked-test"), 0);
        EXPECT_EQ(total(Counter::mapped_atomics), 0);
    });
    EXPECT_FALSE(stamp.inherited());
    EXPECT_EQ(count_mappings("forked-test"), 1);
}

TEST_F(Base, ReportHasTheCountsOfLiveAndDepartedWriters)
{
    run_alone([this] {
        Counters live;
        live.add(Counter::mapped_put_bytes, 5);
        Counters().add(Counter::kernel_put_bytes, 7);
        std::make_unique<Report>(scratch() / "%p.json").reset();
        const CounterValues values = counters();
        EXPECT_EQ(values.at("put_bytes"), 12);
        EXPECT_EQ(values.at("mapped_bytes"), 5);
        EXPECT_EQ(values.at("kernel_bytes"), 7);
        for (const char* name :
             {"get_bytes", "am_bytes", "atomics", "cuda_put_bytes", "cuda_get_bytes", "cache_hits",
              "cache_misses", "cache_evictions"}) {
            EXPECT_EQ(values.at(name), 0) << name;
        }
    });
}

TEST_F(Base, UnwritableReportNamesItsSetting)
{
    std::make_unique<Report>(scratch() / "missing/report.json").reset();
    EXPECT_TRUE(logged_once("UCX_ZIPC_REPORT"));
}

TEST(Thread, BlocksSignalsAndLeavesTheCallersMask)
{
    const auto blocks_interrupt = [] {
        sigset_t mask;
        ::pthread_sigmask(SIG_BLOCK, nullptr, &mask);
        return ::sigismember(&mask, SIGUSR1) == 1;
    };
    bool blocked_inside = false;
    start_thread("test", [&] { blocked_inside = blocks_interrupt(); })->join();
    EXPECT_TRUE(blocked_inside);
    EXPECT_FALSE(blocks_interrupt());
}

}  // namespace
}  // namespace zipc::test
