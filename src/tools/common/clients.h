#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace zipc::tool {

// The interpreter that a user means by its path, its name or its environment's directory. Links are
// not followed, since that would leave a virtual environment.
std::optional<std::filesystem::path> python_named_by(const std::string& name);

// Likewise for an MPI's launcher.
std::optional<std::filesystem::path> mpiexec_named_by(const std::string& name);

// The directories that it imports from. Throws std::runtime_error if it does not run.
std::vector<std::filesystem::path> import_path_of(const std::filesystem::path& python);

}  // namespace zipc::tool
