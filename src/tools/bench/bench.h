#pragma once

#include "tools/trial/trial.h"

namespace zipc::tool {

struct BenchOptions {
    std::string ucx;  // As FoundUcx::find takes it.
    Memory memory = Memory::allocated;
    std::size_t max_size = std::size_t{32} << 20U;
    unsigned rounds = 5;
    double seconds = 0.005;
};

inline constexpr std::array memory_names{"allocated", "shared", "private"};
inline constexpr std::array operation_names{"get", "put"};

struct Comparison {
    struct Contender {
        std::string transports;  // UCX_TLS.
        std::vector<Timing>
            timings;  // Medians, of the same operations, sizes and distances for each.
    };

    // The part of it at the distance that has the most timings.
    [[nodiscard]] Comparison at_usual_distance() const;

    std::string conditions;
    std::vector<Contender> contenders;  // zipc first.
};

// Shows its progress on standard error. Throws std::runtime_error if a byte is wrong, or if the
// counters show that it came another way than the contender's.
Comparison compare(const BenchOptions& options);

std::string as_text(const Comparison& comparison);
std::string as_svg(const Comparison& comparison);

}  // namespace zipc::tool
