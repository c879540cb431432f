#include "copy/helpers.h"

#include "base/log.h"
#include "base/thread.h"
#include "copy/cores.h"

namespace zipc {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t part_size = 128 * KiB;
constexpr unsigned max_automatic_helpers = 7;  // About where one socket's memory is saturated.
constexpr auto limits_stay_valid = 1s;
constexpr auto load_stays_valid = 10ms;
constexpr auto spin_before_sleep = 50us;  // About what waking costs.

}  // namespace

Helpers::~Helpers()
{
    stopping_ = true;
    wake_sleepers();
    for (unsigned index = 0; index < started_; ++index) {
        helpers_[index].thread.join();
    }
}

Helpers::Reservation Helpers::reserve(std::size_t length)
{
    Reservation reserved;
    reserved.helpers_ = this;
    reserved.turn_ = std::unique_lock(one_job_, std::try_to_lock);
    if (reserved.turn_) {
        reserved.size_ = std::min<std::size_t>(usable_helpers(), divide_up(length, part_size) / 2);
    }
    if (reserved.size_ == 0) {
        reserved.turn_ = {};
    }
    return reserved;
}

bool Helpers::share(std::size_t length, const SplitJob::CopyPart& copy_part)
{
    const Reservation reserved = reserve(length);
    if (reserved.size() == 0) {
        return false;
    }
    PartCursors cursors;
    SplitJob job({length, part_size}, reserved.size() + 1, cursors, copy_part);
    reserved.run(job);
    return true;
}

void Helpers::Reservation::run(SplitJob& job) const
{
    if (size_ == 0) {
        job.work(0);
    } else {
        helpers_->run(job, {helpers_->helpers_.data(), size_});
    }
}

void Helpers::run(SplitJob& job, Span<Helper> reserved)
{
    job_ = &job;
    bool any_asleep = false;
    for (Helper& helper : reserved) {
        helper.offer.offer();
        any_asleep |= helper.asleep;
    }
    if (any_asleep) {
        wake_sleepers();
    }
    job.work(0);
    for (Helper& helper : reserved) {
        while (!helper.offer.try_withdraw()) {
            std::this_thread::yield();  // The helper may need this very core to finish its part.
        }
        counters_.add(Counter::helper_bytes, std::exchange(helper.copied, 0));
    }
    job_ = nullptr;
    counters_.add(Counter::split_copies);
}

unsigned Helpers::usable_helpers()
{
    const auto now = Clock::now();
    if (now < next_look_at_load_) {
        return usable_;
    }
    if (now >= next_look_at_limits_) {
        allowed_ = allowed_cores();
        next_look_at_limits_ = now + limits_stay_valid;
    }
    next_look_at_load_ = now + load_stays_valid;

    unsigned wanted = std::min(fixed_count_.value_or(max_automatic_helpers), allowed_ - 1);
    if (!fixed_count_ && wanted > 0) {
        // Runnable threads are counted over the whole host, as if all were on our cores: where
        // that is wrong, a spare core goes unused, but no busy one is taken.
        unsigned ours = 0;
        for (const Helper& helper : Span<Helper>{helpers_.data(), started_}) {
            ours += helper.asleep ? 0 : 1;
        }
        const unsigned runnable = runnable_threads().value_or(allowed_ + ours);
        wanted = std::min(wanted, allowed_ + ours - std::min(runnable, allowed_ + ours));
    }
    start_helpers(std::min<unsigned>(wanted, helpers_.size()));
    usable_ = std::min(wanted, started_);
    return usable_;
}

void Helpers::start_helpers(unsigned count)
{
    for (; started_ < count; ++started_) {
        auto thread = start_thread("zipc-copy",
                                   [this, index = started_] { serve(helpers_[index], index + 1); });
        if (!thread) {
            log(UCS_LOG_LEVEL_DEBUG, thread.error().text);
            return;
        }
        helpers_[started_].thread = std::move(*thread);
    }
}

void Helpers::wake_sleepers()
{
    // Taking the lock waits out a helper that has looked for an offer but does not sleep yet.
    sleep_mutex_.lock();
    sleep_mutex_.unlock();
    wake_.notify_all();
}

void Helpers::serve(Helper& helper, unsigned worker)
{
    while (wait_for_offer(helper)) {
        if (helper.offer.try_take()) {
            helper.copied = job_->work(worker);
            helper.offer.finish();
        }
    }
}

bool Helpers::wait_for_offer(Helper& helper)
{
    const auto wanted = [&] { return helper.offer.is_offered() || stopping_; };
    const auto deadline = Clock::now() + spin_before_sleep;
    while (!wanted() && Clock::now() < deadline) {
        relax();
    }
    if (!wanted()) {
        std::unique_lock lock(sleep_mutex_);
        helper.asleep = true;
        wake_.wait(lock, wanted);
        helper.asleep = false;
    }
    return !stopping_;
}

}  // namespace zipc
