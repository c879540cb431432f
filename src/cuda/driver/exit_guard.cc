#include "cuda/driver/exit_guard.h"

#include "base/fork.h"
#include "base/log.h"
#include "cuda/driver/time_limits.h"

#include <condition_variable>
#include <cstdlib>
#include <mutex>

namespace zipc::cuda {
namespace {

struct Guards {
    std::mutex mutex;
    std::condition_variable released;
    unsigned held = 0;
    bool exiting = false;
};

void wait_at_exit()
{
    auto& guards = per_process<Guards>();
    std::unique_lock lock(guards.mutex);
    guards.exiting = true;
    guards.released.wait_for(lock, wait_at_shutdown, [&] { return guards.held == 0; });
}

}  // namespace

void ExitGuard::install() noexcept
{
    [[maybe_unused]] static const int once = std::atexit([] { guarded(wait_at_exit); });
}

ExitGuard::ExitGuard()
{
    auto& guards = per_process<Guards>();
    const std::lock_guard lock(guards.mutex);
    is_held_ = !guards.exiting;
    guards.held += is_held_ ? 1 : 0;
}

ExitGuard::~ExitGuard()
{
    auto& guards = per_process<Guards>();
    const std::lock_guard lock(guards.mutex);
    guards.held -= is_held_ ? 1 : 0;
    guards.released.notify_all();
}

}  // namespace zipc::cuda
