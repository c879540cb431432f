#pragma once

#include "tools/common/installation.h"

#include <optional>
#include <string>
#include <vector>

namespace zipc::tool {

struct Variable {
    std::string name;
    std::string value;
};

// Empty if it is not set.
std::string current_value(const char* name);

// Adds to a list of paths: last, or just ahead of `successor` if that is there. The user's entries
// keep their order. Throws std::runtime_error if the entry holds one of the separators.
void add_entry(Variable& list, const std::string& entry, const char* separators,
               const std::string& successor = "");

// Adds it, with the value that it has in this process, if it is not there yet.
Variable& variable_in(std::vector<Variable>& variables, const char* name);

void add_preload(std::vector<Variable>& variables, const std::filesystem::path& library,
                 const std::string& successor = "");

// As a shell would.
std::optional<std::filesystem::path> find_program(const std::string& name);

// What the environment needs for UCX to load zipc and allocate from it.
// The user's own values are kept. Throws std::runtime_error, with the cause and the remedy.
std::vector<Variable> loading_environment(const Installation& installation);

// UCX_PLUGIN_PATH, with the directory ahead of the installation's own.
Variable plugin_path_with(const std::filesystem::path& directory, const Installation& installation);

// A line that a POSIX shell can evaluate, whatever the value holds.
std::string as_export(const Variable& variable);

}  // namespace zipc::tool
