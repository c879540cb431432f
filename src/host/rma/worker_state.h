#pragma once

#include "host/mem/mapping_lookup.h"
#include "host/rma/batch_policy.h"

namespace zipc::host {

// What the puts, gets and atomics of one worker's endpoints share.
struct WorkerState {
    static constexpr std::size_t max_buffered = RequestRing::max_length;

    WorkerState(Runtime& shared_runtime, std::function<void()> serve)
        : runtime(shared_runtime),
          batching(runtime.copier),
          mappings(runtime.importer, counters),
          serve_peers(std::move(serve))
    {
    }

    Counters counters;
    Runtime& runtime;
    BatchPolicy batching;
    MappingLookup mappings;

    // For a call that polls for a response. Its target may be waiting for ours likewise.
    const std::function<void()> serve_peers;

    // Scratch space for one call.
    std::vector<std::byte> staging;
    std::vector<Piece> batch;
    BatchRule batch_rule;
};

}  // namespace zipc::host
