#pragma once

#include "host/mem/mapping_lookup.h"
#include "host/rma/batch_policy.h"

namespace zipc::host {

// What the puts, gets and atomics of one worker's endpoints share.
struct WorkerState {
    static constexpr std::size_t max_buffered = RequestRing::max_length;

    WorkerState(Runtime& shared_runtime, std::function<void()> serve,
                std::function<bool(ProcessId, std::size_t)> swap)
        : runtime(shared_runtime),
          batching(runtime.copier),
          mappings(runtime.importer, counters),
          serve_peers(std::move(serve)),
          swap_with(std::move(swap))
    {
    }

    Counters counters;
    Runtime& runtime;
    BatchPolicy batching;
    MappingLookup mappings;

    // For a call that polls for a response. Its target may be waiting for ours likewise.
    const std::function<void()> serve_peers;

    // Writes up to so many bytes of a get that the peer has offered. False if it has offered none.
    const std::function<bool(ProcessId, std::size_t)> swap_with;

    std::uint64_t messages_received = 0;
    unsigned wide_request_rings = 0;

    // Scratch space for one call.
    [[nodiscard]] Bytes staging_area()
    {
        // Not at the start of a page, which would slow UCP's memcpy down; see copy/loops.cc.
        constexpr std::size_t skipped = 1 * KiB;
        staging.resize(skipped + max_buffered);
        return {staging.data() + skipped, max_buffered};
    }
    std::vector<std::byte> staging;
    std::vector<Piece> batch;
    BatchRule batch_rule;
};

}  // namespace zipc::host
