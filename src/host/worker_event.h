#pragma once

#include "base/alarm.h"
#include "peer/wakeup.h"

#include <sys/epoll.h>

namespace zipc::host {

// The descriptor that a sleeping worker polls. It is readable when a peer has sent a wakeup, or
// when this process has fired the worker's alarm.
class WorkerEvent {
public:
    static Result<WorkerEvent> open(const SocketName& name, const Alarm& alarm)
    {
        auto wakeups = WakeupReceiver::open(name);
        if (!wakeups) {
            return wakeups.error();
        }
        Descriptor both(::epoll_create1(EPOLL_CLOEXEC));
        epoll_event readable{EPOLLIN, {}};
        if (!both.valid() ||
            ::epoll_ctl(both.get(), EPOLL_CTL_ADD, wakeups->file().get(), &readable) != 0 ||
            ::epoll_ctl(both.get(), EPOLL_CTL_ADD, alarm.file().get(), &readable) != 0) {
            return system_failure("create an event descriptor");
        }
        return WorkerEvent(std::move(*wakeups), std::move(both));
    }

    [[nodiscard]] const Descriptor& file() const noexcept { return both_; }
    void forget_wakeups() const noexcept { wakeups_.drain(); }

private:
    WorkerEvent(WakeupReceiver wakeups, Descriptor both) noexcept
        : wakeups_(std::move(wakeups)), both_(std::move(both))
    {
    }

    WakeupReceiver wakeups_;
    Descriptor both_;
};

}  // namespace zipc::host
