#pragma once

#include "base/ids.h"

#include <algorithm>
#include <chrono>
#include <random>

namespace zipc::soak {

class Random {
public:
    Random(std::uint64_t seed, std::uint64_t stream) : engine_(mix(mix(1, seed), stream)) {}

    std::uint64_t word() { return engine_(); }
    std::uint64_t below(std::uint64_t limit) { return word() % limit; }
    bool one_in(std::uint64_t cases) { return below(cases) == 0; }

    // From 1 to `most`. Each order of magnitude is as likely, and powers of two get a share.
    std::size_t size(std::size_t most)
    {
        const std::size_t power = std::size_t{1} << below(64 - __builtin_clzll(most));
        return std::min(most, power + (one_in(4) ? 0 : below(power)));
    }

    std::chrono::microseconds up_to(std::chrono::microseconds most)
    {
        return std::chrono::microseconds(below(most.count()));
    }

private:
    std::mt19937_64 engine_;
};

}  // namespace zipc::soak
