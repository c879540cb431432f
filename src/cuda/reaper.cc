#include "cuda/reaper.h"

#include "base/log.h"
#include "base/thread.h"
#include "cuda/driver.h"

#include <cstdlib>
#include <optional>
#include <set>

namespace zipc::cuda {
namespace {

using Clock = std::chrono::steady_clock;

struct Running {
    std::mutex mutex;
    std::set<Reaper*> reapers;
};

void stop_all()
{
    auto& running = per_process<Running>();
    const std::lock_guard lock(running.mutex);
    for (Reaper* reaper : running.reapers) {
        reaper->stop();
    }
}

}  // namespace

Result<std::unique_ptr<Reaper>> Reaper::start()
{
    // Registered after cuInit, so it runs before the driver's handlers.
    [[maybe_unused]] static const int once = std::atexit([] { guarded(stop_all); });
    std::unique_ptr<Reaper> reaper(new Reaper);
    auto thread = start_thread("zipc-reaper", [self = reaper.get()] { self->run(); });
    if (!thread) {
        return thread.error();
    }
    reaper->thread_ = std::move(*thread);
    auto& running = per_process<Running>();
    const std::lock_guard lock(running.mutex);
    running.reapers.insert(reaper.get());
    return reaper;
}

Reaper::~Reaper()
{
    auto& running = per_process<Running>();
    {
        const std::lock_guard lock(running.mutex);
        running.reapers.erase(this);
    }
    stop();
    std::unique_lock lock(mutex_);
    destroy_remains(lock);
}

void Reaper::stop() noexcept
{
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
    }
    changed_.notify_all();
    if (thread_.joinable()) {
        thread_.join();
    }
}

Subscription Reaper::add_chore(Chore chore)
{
    const std::lock_guard lock(chores_mutex_);
    const auto entry = chores_.insert(chores_.end(), std::move(chore));
    return Subscription([this, entry] {
        const std::lock_guard lock_to_cancel(chores_mutex_);
        chores_.erase(entry);
    });
}

void Reaper::poke() noexcept
{
    const std::lock_guard lock(mutex_);
    poked_ = true;
    changed_.notify_all();
}

void Reaper::bury(Remains& remains) noexcept
{
    const std::lock_guard lock(mutex_);
    remains.next_ = std::exchange(newest_, &remains);
    ++unburied_;
    changed_.notify_all();
}

void Reaper::wait_for_burials(std::chrono::milliseconds limit)
{
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, limit, [this] { return unburied_ == 0 || stopping_; });
}

void Reaper::run()
{
    constexpr std::chrono::milliseconds tick{20};
    const RelaxedCapture relaxed;
    std::optional<Clock::time_point> next_tick;
    const auto has_news = [this] { return stopping_ || poked_ || newest_ != nullptr; };
    std::unique_lock lock(mutex_);
    while (!stopping_) {
        destroy_remains(lock);
        if (std::exchange(poked_, false) || (next_tick && Clock::now() >= *next_tick)) {
            lock.unlock();
            next_tick = do_chores() ? std::optional(Clock::now() + tick) : std::nullopt;
            lock.lock();
        }
        if (next_tick) {
            changed_.wait_until(lock, *next_tick, has_news);
        } else {
            changed_.wait(lock, has_news);
        }
    }
}

void Reaper::destroy_remains(std::unique_lock<std::mutex>& lock) noexcept
{
    while (newest_ != nullptr) {
        const Remains* remains = std::exchange(newest_, newest_->next_);
        lock.unlock();
        delete remains;
        lock.lock();
        --unburied_;
        changed_.notify_all();
    }
}

bool Reaper::do_chores()
{
    const std::lock_guard lock(chores_mutex_);
    bool again = false;
    for (const Chore& chore : chores_) {
        guarded([&] { again |= chore(); });
    }
    return again;
}

}  // namespace zipc::cuda
