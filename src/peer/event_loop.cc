#include "peer/event_loop.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

#include <sys/eventfd.h>

#include <future>
#include <vector>

namespace zipc {

Result<std::unique_ptr<EventLoop>> EventLoop::start(LivenessLock& liveness)
{
    std::unique_ptr<EventLoop> loop(new EventLoop);
    loop->epoll_ = Descriptor(::epoll_create1(EPOLL_CLOEXEC));
    loop->stop_signal_ = Descriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!loop->epoll_.valid() || !loop->stop_signal_.valid()) {
        return system_failure("create the service thread's descriptors");
    }
    auto stop_watch = loop->watch(loop->stop_signal_, [] {});
    if (!stop_watch) {
        return stop_watch.error();
    }
    loop->stop_watch_ = std::move(*stop_watch);

    constexpr std::size_t max_events = 16;
    const auto holding = std::make_shared<std::promise<void>>();
    const std::future<void> held = holding->get_future();
    auto thread = start_thread("zipc-service", [self = loop.get(), &liveness, holding] {
        // The thread's first allocation maps memory, which had better not happen at some later
        // tick.
        std::vector<epoll_event> events(max_events);
        liveness.hold();
        holding->set_value();
        ask_for_short_turns();
        self->run({events.data(), events.size()});
        liveness.release();
    });
    if (!thread) {
        return thread.error();
    }
    loop->thread_ = std::move(*thread);
    held.wait();
    return loop;
}

void EventLoop::stop() noexcept
{
    if (thread_.joinable()) {
        stopping_ = true;
        ::eventfd_write(stop_signal_.get(), 1);
        thread_.join();
    }
}

Result<Subscription> EventLoop::watch(const Descriptor& file, Handler handler)
{
    const auto paused = pause();
    const WatchId id{++watches_made_};
    Subscription subscription([this, id, number = file.get()] {
        const auto paused_to_cancel = pause();
        ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, number, nullptr);
        handlers_.erase(id);
    });
    handlers_[id] = std::make_shared<Handler>(std::move(handler));
    epoll_event event{};
    event.events = EPOLLIN;
    event.data.u64 = static_cast<std::uint64_t>(id);
    if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, file.get(), &event) != 0) {
        return system_failure("watch a descriptor");
    }
    return subscription;
}

Subscription EventLoop::add_to(std::list<Handler>& handlers, Handler handler)
{
    const auto paused = pause();
    const auto entry = handlers.insert(handlers.end(), std::move(handler));
    return Subscription([this, &handlers, entry] {
        const auto paused_to_cancel = pause();
        handlers.erase(entry);
    });
}

void EventLoop::run(Span<epoll_event> events)
{
    for (auto next_tick = Clock::now() + tick_period; !stopping_;) {
        auto left = std::chrono::ceil<std::chrono::milliseconds>(next_tick - Clock::now());
        if (left.count() <= 0) {
            tick();
            left = tick_period;
            next_tick = Clock::now() + tick_period;
        }
        const int count = ::epoll_wait(epoll_.get(), events.data, static_cast<int>(events.size),
                                       static_cast<int>(left.count()));
        if (count >= 0) {
            for (const auto& event : events.slice(0, count)) {
                guarded([&] { dispatch(WatchId{event.data.u64}); });
            }
        } else if (errno != EINTR) {
            report(system_failure("wait for peers' requests"));
            return;
        }
    }
}

void EventLoop::tick()
{
    const auto paused = pause();
    for (const Handler& handler : tick_handlers_) {
        guarded(handler);
    }
}

void EventLoop::dispatch(WatchId id)
{
    const auto paused = pause();
    const auto found = handlers_.find(id);
    if (found != handlers_.end()) {
        const std::shared_ptr<Handler> kept_while_it_runs = found->second;
        (*kept_while_it_runs)();
    }
}

}  // namespace zipc
