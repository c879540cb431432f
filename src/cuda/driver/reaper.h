#pragma once

#include "peer/event_loop.h"

#include <condition_variable>
#include <list>

namespace zipc::cuda {

// The thread for periodic work that must happen though the application never calls progress:
// releasing the mappings of drained copies, and finding memory that was freed. None of it blocks.
class Reaper {
public:
    // Returns whether it wants to run again after `review_period`.
    using PeriodicTask = std::function<bool()>;

    static Result<std::unique_ptr<Reaper>> start();

    Reaper(const Reaper&) = delete;
    Reaper& operator=(const Reaper&) = delete;
    ~Reaper();

    // Tasks run after each wake(), and then periodically while any of them wants to.
    Subscription add(PeriodicTask task);
    void wake() noexcept;

private:
    Reaper() = default;
    void run();
    bool run_tasks();

    std::mutex tasks_mutex_;  // Before mutex_ in the order.
    std::list<PeriodicTask> tasks_;

    std::mutex mutex_;  // Guards the two below.
    bool woken_ = false;
    bool stopping_ = false;
    std::condition_variable changed_;
    std::thread thread_;
};

}  // namespace zipc::cuda
