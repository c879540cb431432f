#pragma once

#include "cuda/driver/context.h"
#include "cuda/import/import.h"

namespace zipc::cuda {

class ImportedPool;

// The pools of peers that this process has memory from. Threads may share it.
class ImportedPools {
public:
    // Imports one allocation, and its pool if that is new. The context must be current.
    Imported import(ProcessId owner, Handles& handles, const std::shared_ptr<Context>& context);

private:
    std::mutex mutex_;
    // An owner's free waits for ours, which CUDA says does not synchronise. So these frees have a
    // thread of their own, and are never deferred.
    std::unique_ptr<Closer> closer_;
    std::map<std::pair<ProcessId, PoolId>, std::weak_ptr<ImportedPool>> pools_;
};

}  // namespace zipc::cuda
