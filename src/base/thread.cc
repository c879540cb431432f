#include "base/thread.h"

#include "base/log.h"

#include <pthread.h>

#include <csignal>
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

}  // namespace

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
