#include "cuda/driver/closer.h"

#include "base/log.h"
#include "base/thread.h"
#include "cuda/driver/driver.h"
#include "cuda/driver/exit_guard.h"
#include "cuda/driver/time_limits.h"

#include <condition_variable>
#include <mutex>
#include <optional>

namespace zipc::cuda {
namespace {

class FunctionTask : public Closer::Task {
public:
    explicit FunctionTask(std::function<void()> work) : work_(std::move(work)) {}
    ~FunctionTask() override { guarded(work_); }

private:
    std::function<void()> work_;
};

}  // namespace

// Tasks run in the order of their arrival, so three counts describe them: done <= due <= added.
struct Closer::Queue {
    std::mutex mutex;
    std::condition_variable changed;
    Task* oldest = nullptr;
    Task** end = &oldest;
    std::uint64_t added = 0;
    std::uint64_t due = 0;
    std::uint64_t done = 0;
    std::optional<Clock::time_point> running_since;
    bool stopping = false;
    bool has_ended = false;
};

Closer::Closer(Timing timing) : timing_(timing), queue_(std::make_shared<Queue>()) {}

Result<std::unique_ptr<Closer>> Closer::start(const char* thread_name, Timing timing)
{
    std::unique_ptr<Closer> closer(new Closer(timing));
    auto thread = start_thread(thread_name, [queue = closer->queue_] { run(*queue); });
    if (!thread) {
        return thread.error();
    }
    closer->thread_ = std::move(*thread);
    return closer;
}

Closer::~Closer()
{
    if (!thread_.joinable()) {
        return;
    }
    {
        const std::lock_guard lock(queue_->mutex);
        queue_->due = queue_->added;
        queue_->stopping = true;
        queue_->changed.notify_all();
    }
    wait_for_due(wait_at_shutdown, Clock::time_point::max()) ? thread_.join() : thread_.detach();
}

void Closer::add(Task& task) noexcept
{
    task.on_queued();
    const std::lock_guard lock(queue_->mutex);
    *std::exchange(queue_->end, &task.next_) = &task;
    ++queue_->added;
    if (!defers()) {
        queue_->due = queue_->added;
        queue_->changed.notify_all();
    }
}

void Closer::post(std::function<void()> work)
{
    add(*new FunctionTask(std::move(work)));
}

void Closer::run_deferred()
{
    std::unique_lock lock(queue_->mutex);
    const std::uint64_t goal = queue_->due = queue_->added;
    queue_->changed.notify_all();
    queue_->changed.wait(lock, [&] { return queue_->done >= goal || queue_->has_ended; });
}

bool Closer::catch_up(Clock::duration limit)
{
    return wait_for_due(limit, Clock::now() + limit);
}

bool Closer::wait_for_due(Clock::duration for_each, Clock::time_point latest)
{
    std::unique_lock lock(queue_->mutex);
    for (const std::uint64_t goal = queue_->due; queue_->done < goal && !queue_->has_ended;) {
        const auto now = Clock::now();
        const auto deadline = std::min(queue_->running_since.value_or(now) + for_each, latest);
        if (now >= deadline) {
            return false;
        }
        queue_->changed.wait_until(lock, deadline);
    }
    return true;
}

void Closer::run(Queue& queue)
{
    std::unique_lock lock(queue.mutex);
    for (;;) {
        queue.changed.wait(lock, [&] { return queue.done < queue.due || queue.stopping; });
        const ExitGuard may_call_driver;
        if (queue.done == queue.due || !may_call_driver) {
            break;
        }
        const Task* task = std::exchange(queue.oldest, queue.oldest->next_);
        queue.end = queue.oldest == nullptr ? &queue.oldest : queue.end;
        queue.running_since = Clock::now();
        lock.unlock();
        {
            const RelaxedCapture relaxed;
            delete task;
        }
        lock.lock();
        queue.running_since.reset();
        ++queue.done;
        queue.changed.notify_all();
    }
    queue.has_ended = true;
    queue.changed.notify_all();
}

}  // namespace zipc::cuda
