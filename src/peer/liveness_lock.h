#pragma once

#include <linux/futex.h>
#include <pthread.h>

#include <cstddef>

namespace zipc {

// Shows other processes, by one load from shared memory, that a thread still runs. It is a robust
// mutex, so the kernel marks it on exit, SIGKILL and exec alike.
class LivenessLock {
public:
    void hold() noexcept
    {
        pthread_mutexattr_t attributes;
        ::pthread_mutexattr_init(&attributes);
        ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
        ::pthread_mutex_init(&mutex_, &attributes);
        ::pthread_mutexattr_destroy(&attributes);
        ::pthread_mutex_lock(&mutex_);
    }

    void release() noexcept { ::pthread_mutex_unlock(&mutex_); }

    // Unlocking and the holder's death both clear the thread id in the futex word.
    [[nodiscard]] bool is_held() const noexcept
    {
        return (__atomic_load_n(&mutex_.__data.__lock, __ATOMIC_RELAXED) & FUTEX_TID_MASK) != 0;
    }

private:
    pthread_mutex_t mutex_;
};

}  // namespace zipc
