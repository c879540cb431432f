#include "host/target/heartbeat.h"

#include "host/common/tuning.h"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

namespace zipc::host {
namespace {

// MPI libraries take up to microseconds for one poll.
constexpr int fewest_polls_per_beat = 4;
constexpr int most_polls_per_beat = 64;

}  // namespace

Clock::time_point Heartbeat::beat() noexcept
{
    const auto now = Clock::now();
    const auto gap = now - std::exchange(last_beat_, now);
    polls_per_beat_ =
        std::clamp(gap < tuning::heartbeat_period ? polls_per_beat_ * 2 : polls_per_beat_ / 2,
                   fewest_polls_per_beat, most_polls_per_beat);
    polls_until_beat_ = polls_per_beat_;
    is_spinning_ = gap < tuning::heartbeat_lasts;
    if (!is_spinning_ && has_served_ && was_preempted_for(gap, now)) {
        core_is_shared_until_ = now + tuning::core_counts_as_shared_for;
    }
    if (is_spinning_ || now < core_is_shared_until_) {
        publish(now);
    }
    return now;
}

void Heartbeat::note_requests_served(std::size_t count) noexcept
{
    constexpr int polls_per_request = most_polls_per_beat / 8;
    polls_until_beat_ -= polls_per_request * static_cast<int>(count);
    has_served_ = true;
}

void Heartbeat::note_copy(Clock::time_point start) noexcept
{
    const auto now = Clock::now();
    last_beat_ += now - start;
    publish(now);
}

void Heartbeat::stop() noexcept
{
    published_ = core_is_shared_until_ = {};
    header_.heartbeat.store({}, std::memory_order_relaxed);
    header_.expected_back_until.store({}, std::memory_order_relaxed);
}

void Heartbeat::publish(Clock::time_point now) noexcept
{
    if (now - published_ <= tuning::heartbeat_period) {
        return;
    }
    published_ = now;
    if (is_spinning_) {
        header_.heartbeat.store(now, std::memory_order_relaxed);
    }
    if (now < core_is_shared_until_) {
        header_.expected_back_until.store(now + tuning::time_slice, std::memory_order_relaxed);
    }
}

// With more ranks than cores, a worker stops polling because another has its core, and not because
// it computes or sleeps. Waking its service thread would then only add to the crowd.
bool Heartbeat::was_preempted_for(Clock::duration gap, Clock::time_point now) noexcept
{
    using std::chrono::microseconds;
    using std::chrono::seconds;
    rusage used{};
    ::getrusage(RUSAGE_THREAD, &used);
    const ThreadUsage before =
        std::exchange(usage_, {now,
                               seconds(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
                                   microseconds(used.ru_utime.tv_usec + used.ru_stime.tv_usec),
                               used.ru_nvcsw});
    const auto off_the_core = (now - before.taken) - (usage_.running - before.running);
    return usage_.sleeps == before.sleeps && off_the_core > gap / 2;
}

}  // namespace zipc::host
