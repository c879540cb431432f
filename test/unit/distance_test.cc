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

TEST(PipelinePolicy, PausesLongerAfterEachStallInStepWithItsPeerAndForgets)
{
    host::PipelinePolicy policy;
    const Clock::time_point on_every_multiple(1024s);
    const auto end_of_pause_after_a_stall = [&](Clock::duration late) {
        Clock::time_point now = on_every_multiple + late;
        policy.start(now - 1s, 0);
        policy.watch(now, 1);
        policy.watch(now += 50us, 1);
        EXPECT_TRUE(policy.is_flowing());
        policy.watch(now += 60us, 1);
        EXPECT_FALSE(policy.is_flowing());
        while (policy.is_paused(now)) {
            now += 10us;
        }
        return now - on_every_multiple;
    };
    for (int stalls = 0; stalls < 13; ++stalls) {
        EXPECT_EQ(end_of_pause_after_a_stall(stalls * 30us), 1ms * (1 << std::min(stalls, 10)));
    }
    for (int transfer = 0; transfer < 30; ++transfer) {
        policy.finish();
    }
    EXPECT_EQ(end_of_pause_after_a_stall({}), 1ms);
}

}  // namespace
}  // namespace zipc::test
