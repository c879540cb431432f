#pragma once

#include "tools/common/installation.h"

#include <optional>

namespace zipc::tool {

// True for a wheel's library directory, a Python, and its environment.
bool cannot_be_plugin_directory(const std::string& name);

// The library directories of a Python's wheels that carry UCX; none for an mpiexec; or else that
// one.
std::vector<std::filesystem::path> wheels_named_by(const std::string& name);

// Writes a copy of the module that needs the renamed UCX under `wheel_libraries` instead of the
// usual one, and gives its path. By default it goes where 'zipc run' finds it. Throws
// std::runtime_error, with the cause and the remedy, and then has written nothing.
std::filesystem::path adopt(const Installation& installation,
                            const std::filesystem::path& wheel_libraries,
                            const std::optional<std::filesystem::path>& plugin_directory);

}  // namespace zipc::tool
