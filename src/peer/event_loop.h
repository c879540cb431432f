#pragma once

#include "base/bytes.h"
#include "base/descriptor.h"
#include "base/result.h"
#include "peer/liveness_lock.h"

#include <sys/epoll.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

namespace zipc {

// Undoes a registration when destroyed. After that its handler is not running, and never will.
class [[nodiscard]] Subscription {
public:
    Subscription() = default;
    explicit Subscription(std::function<void()> cancel) : cancel_(std::move(cancel)) {}
    Subscription(Subscription&& other) noexcept { cancel_.swap(other.cancel_); }
    Subscription& operator=(Subscription&& other) noexcept
    {
        const Subscription previous(std::move(*this));
        cancel_.swap(other.cancel_);
        return *this;
    }
    ~Subscription()
    {
        if (cancel_) {
            cancel_();
        }
    }

private:
    std::function<void()> cancel_;
};

// The service thread. It sleeps in epoll and takes no UCX lock, so it answers peers whatever the
// application is doing. Handlers must not block.
//
// Handlers run with the loop paused, which is the first lock in the order: never subscribe or
// cancel while holding a lock that some handler takes.
class EventLoop {
public:
    using Handler = std::function<void()>;

    // No descriptor is kept for a peer, so nothing announces its death. The thread looks this
    // often.
    static constexpr std::chrono::milliseconds tick_period{40};

    // The thread holds the lock from before this returns until it stops.
    static Result<std::unique_ptr<EventLoop>> start(LivenessLock& liveness);

    EventLoop(const EventLoop&) = delete;
    EventLoop& operator=(const EventLoop&) = delete;
    ~EventLoop() { stop(); }

    void stop() noexcept;

    // The descriptor must outlive the subscription. A handler may cancel its own.
    Result<Subscription> watch(const Descriptor& file, Handler handler);

    Subscription on_tick(Handler handler) { return add_to(tick_handlers_, std::move(handler)); }

    // Adds to a list of handlers that the service thread calls.
    Subscription add_to(std::list<Handler>& handlers, Handler handler);

    // No handler runs on the service thread while this is held.
    [[nodiscard]] std::unique_lock<std::recursive_mutex> pause()
    {
        return std::unique_lock(dispatching_);
    }

private:
    enum class WatchId : std::uint64_t {};

    EventLoop() = default;
    void run(Span<epoll_event> events);
    void tick();
    void dispatch(WatchId id);

    Descriptor epoll_;
    Descriptor stop_signal_;
    std::atomic<bool> stopping_{false};
    std::thread thread_;

    std::recursive_mutex dispatching_;  // Guards all below.
    std::map<WatchId, std::shared_ptr<Handler>> handlers_;
    std::list<Handler> tick_handlers_;
    std::uint64_t watches_made_ = 0;
    Subscription stop_watch_;
};

}  // namespace zipc
