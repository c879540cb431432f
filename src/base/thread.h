#pragma once

#include "base/result.h"

#include <functional>
#include <thread>

namespace zipc {

// Starts a thread with all signals blocked, so that the application's handlers never run on it.
Result<std::thread> start_thread(const char* name, std::function<void()> body);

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
