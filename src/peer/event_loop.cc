#include "peer/event_loop.h"

#include "base/bytes.h"
#include "base/log.h"
#include "base/thread.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <future>

namespace zipc {

Result<std::unique_ptr<EventLoop>> EventLoop::start(Lifeline& lifeline)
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

    const auto holding = std::make_shared<std::promise<void>>();
    const std::future<void> held = holding->get_future();
    auto thread = start_thread("zipc-service", [self = loop.get(), &lifeline, holding] {
        lifeline.hold();
        holding->set_value();
        ask_for_short_turns();
        self->run();
        lifeline.let_go();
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

Result<Subscription> EventLoop::watch(const Descriptor& file, Handler handler, Trigger trigger)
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
    event.events = trigger == Trigger::on_arrival ? EPOLLIN | EPOLLET : EPOLLIN;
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

void EventLoop::run()
{
    std::array<epoll_event, 16> events{};
    while (!stopping_) {
        const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), -1);
        if (count >= 0) {
            for (const auto& event : Span<epoll_event>{events.data(), std::size_t(count)}) {
                guarded([&] { dispatch(WatchId{event.data.u64}); });
            }
        } else if (errno != EINTR) {
            report(system_failure("wait for peers' requests"));
            return;
        }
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
