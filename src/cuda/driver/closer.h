#pragma once

#include "base/clock.h"
#include "base/result.h"

#include <functional>
#include <memory>
#include <thread>

namespace zipc::cuda {

// A thread for driver calls that may synchronise the device, such as closing a mapping. Such a call
// lasts as long as the application's kernels run, and they may be waiting for one of our transfers.
// So no other thread makes one, and no wait for this thread is unbounded, except run_deferred().
class Closer {
    struct Queue;

public:
    // When tasks run: as they come, or only in run_deferred() and at the end.
    enum class Timing { background, deferred };

    // Its destructor does the work.
    class Task {
    public:
        Task() = default;
        Task(const Task&) = delete;
        Task& operator=(const Task&) = delete;
        virtual ~Task() = default;

        // Runs on the thread that hands the task over.
        virtual void on_queued() noexcept {}

    private:
        friend Closer;
        Task* next_ = nullptr;
    };

    // The deleter that hands a task over. It never blocks or allocates.
    struct Later {
        void operator()(Task* task) const noexcept { closer->add(*task); }
        Closer* closer;
    };

    static Result<std::unique_ptr<Closer>> start(const char* thread_name, Timing timing);

    Closer(const Closer&) = delete;
    Closer& operator=(const Closer&) = delete;

    // Waits for all tasks. If one is blocked, the thread is left to finish by itself.
    ~Closer();

    [[nodiscard]] bool defers() const noexcept { return timing_ == Timing::deferred; }

    // The closer's thread calls the function, and destroys it too.
    void post(std::function<void()> work);

    // Runs the tasks that are queued now, and waits for them however long they take.
    void run_deferred();

    // Waits for the tasks that are due now. Gives false after `limit`, or sooner if the task that
    // is running began that long ago.
    bool catch_up(Clock::duration limit);

private:
    explicit Closer(Timing timing);
    void add(Task& task) noexcept;
    bool wait_for_due(Clock::duration for_each, Clock::time_point latest);
    static void run(Queue& queue);

    const Timing timing_;
    const std::shared_ptr<Queue> queue_;  // The thread has a share.
    std::thread thread_;
};

}  // namespace zipc::cuda
