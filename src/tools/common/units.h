#pragma once

#include <array>
#include <cstdio>
#include <string>

namespace zipc::tool {

// Three digits of the value, in the largest unit that it reaches.
template <std::size_t count>
std::string in_units(double value, double step, const std::array<const char*, count>& units)
{
    std::size_t unit = 0;
    for (; value >= step && unit + 1 < count; ++unit) {
        value /= step;
    }
    std::array<char, 64> text{};
    std::snprintf(text.data(), text.size(), value < 100 ? "%.3g %s" : "%.0f %s", value,
                  units.at(unit));
    return text.data();
}

inline std::string as_size(double bytes)
{
    return in_units(bytes, 1024, std::array{"B", "KiB", "MiB", "GiB", "TiB", "PiB"});
}

inline std::string as_rate(double bytes_per_second)
{
    return in_units(bytes_per_second, 1000, std::array{"B/s", "kB/s", "MB/s", "GB/s"});
}

inline std::string as_time(double seconds)
{
    return in_units(seconds * 1e9, 1000, std::array{"ns", "us", "ms", "s"});
}

}  // namespace zipc::tool
