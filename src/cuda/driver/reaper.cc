#include "cuda/driver/reaper.h"

#include "base/log.h"
#include "base/thread.h"
#include "cuda/driver/exit_guard.h"
#include "cuda/driver/time_limits.h"

namespace zipc::cuda {

Result<std::unique_ptr<Reaper>> Reaper::start()
{
    std::unique_ptr<Reaper> reaper(new Reaper);
    auto thread = start_thread("zipc-reaper", [self = reaper.get()] { self->run(); });
    if (!thread) {
        return thread.error();
    }
    reaper->thread_ = std::move(*thread);
    return reaper;
}

Reaper::~Reaper()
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

Subscription Reaper::add(PeriodicTask task)
{
    const std::lock_guard lock(tasks_mutex_);
    const auto entry = tasks_.insert(tasks_.end(), std::move(task));
    return Subscription([this, entry] {
        const std::lock_guard lock_to_cancel(tasks_mutex_);
        tasks_.erase(entry);
    });
}

void Reaper::wake() noexcept
{
    const std::lock_guard lock(mutex_);
    woken_ = true;
    changed_.notify_all();
}

void Reaper::run()
{
    const auto has_news = [this] { return stopping_ || woken_; };
    std::unique_lock lock(mutex_);
    while (!stopping_) {
        woken_ = false;
        lock.unlock();
        const bool again = run_tasks();
        lock.lock();
        if (again) {
            changed_.wait_for(lock, review_period, has_news);
        } else {
            changed_.wait(lock, has_news);
        }
    }
}

bool Reaper::run_tasks()
{
    const ExitGuard may_call_driver;
    const std::lock_guard lock(tasks_mutex_);
    bool again = false;
    for (const PeriodicTask& task : tasks_) {
        guarded([&] { again |= may_call_driver && task(); });
    }
    return again;
}

}  // namespace zipc::cuda
