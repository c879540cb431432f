#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace zipc::tool {

// Counters, by the names that the manual gives them.
struct Readings {
    [[nodiscard]] std::uint64_t operator[](const std::string& name) const
    {
        const auto found = by_name.find(name);
        return found == by_name.end() ? 0 : found->second;
    }

    std::map<std::string, std::uint64_t> by_name;
};

// What UCX_ZIPC_REPORT receives.
Readings parse_report(const std::string& text);

}  // namespace zipc::tool
