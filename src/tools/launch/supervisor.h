#pragma once

#include <functional>

namespace zipc::tool {

// How a process ended, as waitpid gives it.
enum class WaitStatus : int {};

// Runs `become_job` in a child, which exits with what it gives, and waits for that. Each signal
// that is sent to this process reaches the child once. Afterwards all signals are still blocked.
WaitStatus supervise(const std::function<int()>& become_job);

// Ends this process with the same exit code, or by the same signal.
[[noreturn]] void end_like(WaitStatus status);

}  // namespace zipc::tool
