#pragma once

#include "base/fork.h"
#include "cuda/driver/driver.h"

#include <ucm/api/ucm.h>

#include <functional>
#include <mutex>

namespace zipc::cuda {

// Hears from UCX's memory hooks when this process frees or unmaps GPU memory.
class FreeHook {
public:
    // It runs inside the application's cudaFree, before the memory goes. It must not allocate, log,
    // call the driver or block on a lock.
    using Handler = std::function<void(Range freed)>;

    explicit FreeHook(Handler handler);
    FreeHook(const FreeHook&) = delete;
    FreeHook& operator=(const FreeHook&) = delete;
    ~FreeHook();

    // Goes up with each free that it hears of.
    [[nodiscard]] std::uint64_t frees() const noexcept { return frees_; }

    // Whether it hears of every free, except those of a context's end. It does not if UCX is older
    // than 1.18, has no CUDA modules, or has its hooks turned off.
    [[nodiscard]] bool is_complete();

    // Unmaps virtual memory of zipc's own. UCX holds a lock round the hooked call, and takes it
    // again at exit, so a call that may wait for a kernel must go past the hook.
    static void unmap_unhooked(Range range) noexcept;

private:
    static void on_event(ucm_event_type_t type, ucm_event_t* event, void* self) noexcept;

    const Handler handler_;
    const ForkStamp stamp_;
    std::atomic<std::uint64_t> frees_{0};
    std::once_flag tested_;
    std::atomic<bool> is_complete_{false};
    const bool is_installed_;
};

}  // namespace zipc::cuda
