#pragma once

#include "differential/program.h"
#include "support/observe.h"

namespace zipc::test::differential {

enum class Transports { stock, zipc };

// What one rank saw of one step.
struct StepResult {
    std::string fault;     // Empty if every result was one that the API allows.
    std::uint64_t digest;  // Of the results that the API defines.
};

struct RunResult {
    // By step and then by rank. Opening and closing UCX count as a last step. A run ends at the
    // step in which some rank has a fault.
    std::vector<std::vector<StepResult>> steps;
    CounterValues counters;  // Summed over the ranks.

    [[nodiscard]] std::string first_fault() const;
};

RunResult run(const Program& program, Transports transports);

}  // namespace zipc::test::differential
