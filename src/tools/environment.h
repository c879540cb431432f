#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace zipc::tool {

struct Variable {
    std::string name;
    std::string value;
};

// What the environment needs for UCX to load the zipc under `library_dir` and allocate from it.
// The user's own values are kept. Throws std::runtime_error, with the cause and the remedy.
std::vector<Variable> loading_environment(const std::filesystem::path& library_dir);

// A line that a POSIX shell can evaluate, whatever the value holds.
std::string as_export(const Variable& variable);

}  // namespace zipc::tool
