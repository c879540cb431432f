#include "uct/exit.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <ucs/async/async_fwd.h>

#include <set>

namespace zipc::uct {
namespace {

constexpr std::chrono::milliseconds patience_at_exit{200};

struct ExportedAlarms {
    std::mutex mutex;
    std::set<const Alarm*> alarms;
};

void wait_until_readable(const Descriptor& file) noexcept
{
    pollfd readable{file.get(), POLLIN, 0};
    ::poll(&readable, 1, patience_at_exit.count());
}

// The thread handles events in order, so once it has handled a new one, it is done with the others.
void wait_for_async_thread()
{
    const Descriptor request(::eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK));
    Descriptor reply(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    const auto answer = [](int asked, ucs_event_set_types_t, void* answered) {
        eventfd_t count = 0;
        ::eventfd_read(asked, &count);
        ::eventfd_write(static_cast<Descriptor*>(answered)->get(), 1);
    };
    if (request.valid() && reply.valid() &&
        ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, request.get(),
                                    UCS_EVENT_SET_EVREAD, answer, &reply, nullptr) == UCS_OK) {
        wait_until_readable(reply);
        ucs_async_remove_handler(request.get(), 1);
    }
}

}  // namespace

Subscription fire_at_exit(const Alarm& alarm)
{
    auto& exported = per_process<ExportedAlarms>();
    const std::lock_guard lock(exported.mutex);
    exported.alarms.insert(&alarm);
    return Subscription([&exported, &alarm] {
        const std::lock_guard relock(exported.mutex);
        exported.alarms.erase(&alarm);
    });
}

void fire_alarms_for_exit()
{
    auto& exported = per_process<ExportedAlarms>();
    const std::lock_guard lock(exported.mutex);
    for (const Alarm* alarm : exported.alarms) {
        alarm->fire();
        wait_until_readable(alarm->file());
    }
    if (!exported.alarms.empty()) {
        wait_for_async_thread();
    }
}

}  // namespace zipc::uct
