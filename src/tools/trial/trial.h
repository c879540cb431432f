#pragma once

#include "tools/common/child.h"
#include "tools/common/core_distance.h"
#include "tools/common/found_ucx.h"
#include "tools/common/readings.h"

// A *trial* has two new processes move bytes through UCP, check them, and time them.

namespace zipc::tool {

enum class Memory : unsigned { allocated, shared, heap, gpu };
enum class Operation : unsigned { get, put, add };

struct Trial {
    std::filesystem::path libucp;
    Memory memory = Memory::allocated;
    std::vector<Operation> operations;
    std::vector<std::size_t> sizes;  // Ascending. An add is always of 8 bytes.
    double seconds = 0.01;           // For each figure.
};

struct Timing {
    Operation operation;
    std::size_t size;
    double latency_seconds;  // Of one operation and a flush.
    double bytes_per_second;
    std::optional<CoreDistance> distance;  // Nothing if it changed meanwhile.
};

struct TrialResult {
    [[nodiscard]] bool passed() const { return transcript.failure.empty(); }

    Transcript transcript;
    std::vector<Timing> timings;
    Readings counters;  // zipc's, of both processes. None if UCX did not open zipc.
};

// The processes get the variables on top of this process's own.
TrialResult run_trial(const Trial& trial, std::vector<Variable> variables);

// The child's side of it. False if either process failed, and then that one has said why.
bool conduct_trial(const Trial& trial);

}  // namespace zipc::tool
