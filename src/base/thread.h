#pragma once

#include "base/result.h"

#include <atomic>
#include <functional>
#include <thread>

namespace zipc {

// Starts a thread with all signals blocked, so that the application's handlers never run on it.
Result<std::thread> start_thread(const char* name, std::function<void()> body);

// Asks the scheduler to run this thread promptly when it wakes on a busy core, for short turns.
// Linux honours that from 6.12; before that, a thread that mostly sleeps is favoured anyway.
void ask_for_short_turns() noexcept;

// Keeps the loads and stores before it ahead of the stores after it, as x86 does anyway.
inline void order_accesses() noexcept
{
#if defined(__x86_64__)
    std::atomic_signal_fence(std::memory_order_seq_cst);
#else
    __sync_synchronize();
#endif
}

// Keeps the loads before it ahead of the loads and stores after it, likewise.
inline void order_loads() noexcept
{
#if defined(__aarch64__)
    asm volatile("dmb ishld" ::: "memory");
#else
    order_accesses();
#endif
}

// Tells the processor that this is a spin loop.
inline void relax() noexcept
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

}  // namespace zipc
