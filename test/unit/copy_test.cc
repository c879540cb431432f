#include "copy/copier.h"
#include "copy/cores.h"
#include "support/fixture.h"

#include <sched.h>

#include <fstream>
#include <random>
#include <set>

namespace zipc::test {
namespace {

using namespace std::chrono_literals;

TEST(Channels, PartToChannelAndItsInverseAreABijection)
{
    for (std::uint32_t wanted = 1; wanted <= 129; ++wanted) {
        for (const std::uint32_t base : {0U, 1U, wanted - 1, 37U, UINT32_MAX}) {
            const ChannelMap map(wanted, Channel{base});
            ASSERT_TRUE(map.count() >= wanted && map.count() < 2 * wanted);
            for (std::size_t round = 0; round < 3; ++round) {
                std::set<Channel> used;
                for (std::size_t step = 0; step < map.count(); ++step) {
                    const PartIndex part{round * map.count() + step};
                    const Channel channel = map.channel_of(part);
                    ASSERT_LT(raw(channel), map.count());
                    ASSERT_EQ(map.part_on(channel, round), part) << wanted << ' ' << base;
                    used.insert(channel);
                }
                ASSERT_EQ(used.size(), map.count());
            }
        }
    }
}

TEST(Channels, FollowTheBitReversedOrderFromTheBase)
{
    std::vector<unsigned> order;
    for (std::size_t part = 0; part < 8; ++part) {
        order.push_back(raw(ChannelMap(8, Channel{1}).channel_of(PartIndex{part})));
    }
    EXPECT_EQ(order, (std::vector<unsigned>{1, 5, 3, 7, 2, 6, 4, 0}));
}

TEST(Parts, CoverEachByteOnceHoweverManyWorkersCome)
{
    std::mt19937 random(2);
    for (int round = 0; round < 400; ++round) {
        std::vector<int> times(random() % 3000);
        const unsigned invited = 1 + random() % SplitJob::max_workers;
        const SplitJob::CopyPart count = [&](Part part) {
            EXPECT_GT(part.length, 0);
            for (std::size_t at = part.offset; at < part.offset + part.length; ++at) {
                ++times.at(at);
            }
        };
        PartCursors cursors;
        SplitJob job(Partition(times.size(), 1 + random() % 200), invited, cursors, count);
        std::atomic<std::size_t> copied{0};
        std::vector<std::thread> workers(1 + random() % std::min(invited, 4U));
        for (std::size_t worker = 0; worker < workers.size(); ++worker) {
            workers[worker] = std::thread([&, worker] { copied += job.work(worker); });
        }
        for (std::thread& worker : workers) {
            worker.join();
        }
        ASSERT_EQ(copied, times.size());
        ASSERT_EQ(times, std::vector<int>(times.size(), 1)) << "round " << round;
    }
}

TEST(Loops, CopyExactlyTheirRangeAtAnyAlignment)
{
    constexpr std::size_t longest = 40 * KiB;
    std::mt19937 random(3);
    Blob source(longest + cache_line);
    Blob space(Guarded::space_for(longest));
    ASSERT_NE(copy_function(fastest_copy_loop()), nullptr);
    std::array<CopyFunction, all_copy_loops.size() + 1> loops{copy_cached};
    std::transform(all_copy_loops.begin(), all_copy_loops.end(), loops.begin() + 1, copy_function);
    for (const CopyFunction& copy : loops) {
        for (unsigned round = 0; copy != nullptr && round < 1500; ++round) {
            const std::size_t size =
                round < 200 ? round : (1 + random() % 9) * 4 * KiB + random() % 140 - 70;
            const Guarded to(space.data(), random() % cache_line, size);
            const Bytes from = all_of(source).slice(random() % cache_line, size);
            to.arm(0);
            fill(from, round + 1);
            copy(to.inner.data, {from.data, size});
            ASSERT_TRUE(to.has_only(round + 1))
                << "loop " << &copy - loops.data() << ", size " << size;
        }
    }
}

class Cores : public ProcessTest {
protected:
    void write(const std::string& file, const std::string& text) const
    {
        std::filesystem::create_directories((scratch() / file).parent_path());
        std::ofstream(scratch() / file) << text;
    }

    static unsigned in_mask()
    {
        cpu_set_t mask;
        ::sched_getaffinity(0, sizeof(mask), &mask);
        return CPU_COUNT(&mask);
    }

    static void pin_to_one_core()
    {
        cpu_set_t mask;
        CPU_ZERO(&mask);
        CPU_SET(::sched_getcpu(), &mask);
        ASSERT_EQ(::sched_setaffinity(0, sizeof(mask), &mask), 0);
    }
};

TEST_F(Cores, AreCappedByAnyAncestorsQuotaInCgroupV2)
{
    write("proc/self/cgroup", "0::/job/rank\n");
    write("sys/fs/cgroup/job/rank/cpu.max", "max 100000\n");
    EXPECT_EQ(allowed_cores(scratch()), in_mask());
    write("sys/fs/cgroup/job/cpu.max", "150000 100000\n");
    EXPECT_EQ(allowed_cores(scratch()), 1);
}

TEST_F(Cores, AreCappedByTheQuotaInCgroupV1)
{
    write("proc/self/cgroup", "5:memory:/x\n4:cpu,cpuacct:/not/mounted/here\n");
    write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    EXPECT_EQ(allowed_cores(scratch()), in_mask());
    write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    EXPECT_EQ(allowed_cores(scratch()), 1);
}

TEST_F(Cores, RunnableThreadsComeFromTheLoadFile)
{
    EXPECT_EQ(runnable_threads(scratch()), std::nullopt);
    write("proc/loadavg", "0.52 0.40 0.33 17/512 9999\n");
    EXPECT_EQ(runnable_threads(scratch()), 17);
}

TEST_F(Cores, NoHelperStartsBeyondTheAffinityMask)
{
    run_alone([] {
        pin_to_one_core();
        EXPECT_FALSE(Helpers(4).share(64 * MiB, [](Part) { ADD_FAILURE(); }));
    });
}

TEST_F(Cores, NoHelperStartsWhileEveryCoreIsBusy)
{
    std::atomic<bool> done{false};
    std::vector<std::thread> busy(allowed_cores());
    for (std::thread& thread : busy) {
        thread = std::thread([&] { spin_until([&] { return done.load(); }); });
    }
    EXPECT_FALSE(Helpers(std::nullopt).share(64 * MiB, [](Part) {}));
    done = true;
    for (std::thread& thread : busy) {
        thread.join();
    }
}

TEST_F(Cores, HelperTakesPartsThenSleepsThenWakesAgain)
{
    if (allowed_cores() < 2) {
        GTEST_SKIP() << "needs two cores";
    }
    Helpers helpers(1);
    for (int round = 0; round < 3; ++round) {
        // The initiator stays in its first part until a helper has shown up.
        std::atomic<pthread_t> helper{};
        std::atomic<std::size_t> covered{0};
        ASSERT_TRUE(helpers.share(4 * MiB + 1, [&, initiator = ::pthread_self()](Part part) {
            if (::pthread_self() != initiator) {
                helper = ::pthread_self();
            }
            spin_until([&] { return helper != pthread_t{}; });
            covered += part.length;
        }));
        EXPECT_EQ(covered, 4 * MiB + 1);

        clockid_t helper_clock = 0;
        ASSERT_EQ(::pthread_getcpuclockid(helper, &helper_clock), 0);
        spin_until([&] {
            timespec before{};
            timespec after{};
            ::clock_gettime(helper_clock, &before);
            std::this_thread::sleep_for(20ms);
            ::clock_gettime(helper_clock, &after);
            return before.tv_nsec == after.tv_nsec;
        });
    }
    EXPECT_EQ(count_threads("zipc-copy"), 1);
}

}  // namespace
}  // namespace zipc::test
