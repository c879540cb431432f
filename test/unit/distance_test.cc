#include "host/rma/pipeline_policy.h"
#include "host/shm/distance_meter.h"

#include <gtest/gtest.h>

namespace zipc::test {
namespace {

using namespace std::chrono_literals;
using host::CoreDistance;

TEST(DistanceMeter, FollowsTheLoadTimesButNoSingleOne)
{
    const host::ConnectionControl control{};
    host::DistanceMeter meter(control, std::nullopt);
    for (const auto& [time, distance] : {std::pair{25ns, CoreDistance::medium},
                                         {30ns, CoreDistance::near},
                                         {9000ns, CoreDistance::near},
                                         {20ns, CoreDistance::near},
                                         {30ns, CoreDistance::near},
                                         {170ns, CoreDistance::near},
                                         {190ns, CoreDistance::far},
                                         {-500ns, CoreDistance::far},
                                         {80ns, CoreDistance::medium}}) {
        meter.note_load_time(time);
        EXPECT_EQ(meter.last(), distance) << time.count();
    }
}

TEST(DistanceMeter, LearnsOnlyFromALineThatHasChangedAndNeverIfItIsFixed)
{
    host::ConnectionControl control{};
    host::DistanceMeter measuring(control, std::nullopt);
    host::DistanceMeter fixed(control, CoreDistance::far);
    for (int look = 0; look < 10; ++look) {
        EXPECT_FALSE(measuring.should_stream(MiB));
        EXPECT_EQ(measuring.last(), CoreDistance::medium);
    }
    for (int look = 0; look < 10; ++look) {
        ++control.echo;
        EXPECT_EQ(fixed.should_stream(MiB), fixed.stream != nullptr);
        EXPECT_FALSE(fixed.should_stream(100));
    }
}

TEST(PipelinePolicy, PausesTwiceAsLongAfterEachStallAndForgets)
{
    host::PipelinePolicy policy;
    Clock::time_point now(1s);
    const auto pause_after_a_stall = [&] {
        policy.start(now, 0);
        policy.watch(now += 1s, 1);
        policy.watch(now += 50us, 1);
        EXPECT_TRUE(policy.is_flowing());
        policy.watch(now += 60us, 1);
        EXPECT_FALSE(policy.is_flowing());
        const Clock::time_point stalled = now;
        while (policy.is_paused(now)) {
            now += 1ms;
        }
        return now - stalled;
    };
    for (int stalls = 0; stalls < 12; ++stalls) {
        EXPECT_EQ(pause_after_a_stall(), std::min(1ms * (1 << stalls), 1000ms));
    }
    for (int transfer = 0; transfer < 30; ++transfer) {
        policy.finish();
    }
    EXPECT_EQ(pause_after_a_stall(), 1ms);
}

}  // namespace
}  // namespace zipc::test
