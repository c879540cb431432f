#include "base/thread.h"

#include "base/log.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <system_error>

namespace zipc {
namespace {

class SignalsBlocked {
public:
    SignalsBlocked() noexcept
    {
        sigset_t all;
        ::sigfillset(&all);
        ::pthread_sigmask(SIG_SETMASK, &all, &previous_);
    }
    SignalsBlocked(const SignalsBlocked&) = delete;
    SignalsBlocked& operator=(const SignalsBlocked&) = delete;
    ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

private:
    sigset_t previous_{};
};

// The kernel's sched_attr, which older C libraries do not declare.
struct Scheduling {
    std::uint32_t size;
    std::uint32_t policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t turn_nanoseconds;
    std::uint64_t deadline;
    std::uint64_t period;
};

}  // namespace

void ask_for_short_turns() noexcept
{
    Scheduling scheduling{};
    if (::syscall(SYS_sched_getattr, 0, &scheduling, sizeof(scheduling), 0) == 0 &&
        scheduling.policy == SCHED_OTHER) {
        scheduling.turn_nanoseconds = 100'000;  // The least that the kernel grants.
        ::syscall(SYS_sched_setattr, 0, &scheduling, 0);
    }
}

Result<std::thread> start_thread(const char* name, std::function<void()> body)
{
    const SignalsBlocked inherited_by_the_thread;
    try {
        return std::thread([name, body = std::move(body)] {
            ::pthread_setname_np(::pthread_self(), name);
            guarded(body);
        });
    } catch (const std::system_error& error) {
        return failure(
            UCS_ERR_NO_RESOURCE,
            "cannot start the thread %s: %s; check 'ulimit -u' and the cgroup's pids.max", name,
            error.code().message().c_str());
    }
}

}  // namespace zipc
