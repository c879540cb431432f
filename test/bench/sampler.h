#pragma once

#include "tools/common/core_distance.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <string>

namespace zipc::bench {

// Labels each figure of two processes with the distance between their cores. They meet in the page
// of zeros that the variable PROBE_FILE names.
class Sampler {
public:
    using Side = tool::DistanceProbe::Side;

    explicit Sampler(Side side) : side_(side)
    {
        const char* path = std::getenv("PROBE_FILE");
        const int file = path != nullptr ? ::open(path, O_RDWR | O_CLOEXEC) : -1;
        auto* page = ::mmap(nullptr, sizeof(*probe_), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        ::close(file);
        if (page == MAP_FAILED) {
            throw std::runtime_error("PROBE_FILE must name a file of 4096 zeros");
        }
        probe_ = static_cast<tool::DistanceProbe*>(page);
    }

    // Both sides call it, with nothing in flight. The first prints "NAME@DISTANCE RATE" with the
    // rate that its measure() gives, unless the distance has changed meanwhile.
    template <typename Measure>
    void take(const std::string& name, const Measure& measure) const
    {
        const tool::CoreDistance before = look();
        const double rate = measure();
        print(name, tool::if_steady(before, look()), rate);
    }

    [[nodiscard]] tool::CoreDistance look() const { return probe_->measure(side_); }

    void print(const std::string& name, std::optional<tool::CoreDistance> distance,
               double rate) const
    {
        if (side_ == Side::first && distance) {
            std::cout << name << '@' << tool::distance_names.at(static_cast<unsigned>(*distance))
                      << ' ' << rate << std::endl;
        }
    }

private:
    const Side side_;
    tool::DistanceProbe* probe_ = nullptr;
};

}  // namespace zipc::bench
