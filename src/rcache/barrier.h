#pragma once

#include "base/bytes.h"

#include <atomic>

namespace zipc {

// A store-load barrier split in two: free for the side that runs on every operation, and a system
// call for the side that runs when a mapping closes. Without membarrier, both sides fence.
class AsymmetricBarrier {
public:
    AsymmetricBarrier() noexcept;

    void light() const noexcept
    {
        if (likely(expedited_)) {
            std::atomic_signal_fence(std::memory_order_seq_cst);
        } else {
            full_fence();
        }
    }

    // Acts as a full fence at each light() of every thread. False if the kernel refused.
    [[nodiscard]] bool heavy() const noexcept;

private:
    // Not atomic_thread_fence, which ThreadSanitizer cannot compile.
    static void full_fence() noexcept { __sync_synchronize(); }

    bool expedited_;
};

}  // namespace zipc
