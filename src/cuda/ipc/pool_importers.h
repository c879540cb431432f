#pragma once

#include "window/local_process.h"

#include <list>

namespace zipc::cuda {

// Tells an owner that one import of its pool allocation has been freed. It gets no reply.
struct ImportReleased {
    static constexpr Opcode opcode = Opcode::gpu_import_released;
    WindowId allocation;
};

// The pool allocations that peers have imported. CUDA requires importers to free those before the
// owner does, so the owner's free waits for them.
class PoolImporters {
public:
    explicit PoolImporters(LocalProcess& process);

    void add(std::shared_ptr<const WindowTable::Listing> allocation, ProcessId importer);
    void remove(WindowId allocation, ProcessId importer);

    // Waits until no revoked allocation is imported; those that outlast the limit are given up. It
    // never blocks on a lock and does not allocate, so it can run inside the application's free.
    void wait_for_revoked(std::chrono::milliseconds limit) noexcept;

private:
    struct Importer {
        std::shared_ptr<const WindowTable::Listing> allocation;
        ProcessId process;
        bool given_up = false;
    };

    const LocalProcess& process_;
    std::mutex mutex_;
    std::list<Importer> importers_;
    std::size_t next_search_at_ = 0;  // The size at which importers that have exited are removed.
    Subscription service_;
};

}  // namespace zipc::cuda
