#include "tools/common/environment.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

namespace zipc::tool {
namespace {

namespace fs = std::filesystem;

// UCX takes the first module of a name that loads, and a wheel's would load the unadopted one.
Variable plugin_path(const std::vector<fs::path>& adopted, const Installation& installation)
{
    Variable path{"UCX_PLUGIN_PATH", current_value("UCX_PLUGIN_PATH")};
    const fs::path own = installation.plugin_directory();
    for (const fs::path& directory : adopted) {
        add_entry(path, directory, ":", own);
    }
    add_entry(path, own, ":");
    return path;
}

}  // namespace

Variable& variable_in(std::vector<Variable>& variables, const char* name)
{
    const auto is_named = [name](const Variable& variable) { return variable.name == name; };
    const auto found = std::find_if(variables.begin(), variables.end(), is_named);
    return found != variables.end() ? *found
                                    : variables.emplace_back(Variable{name, current_value(name)});
}

// LD_PRELOAD has no way to quote a space, so the dynamic linker is then left to search for the
// file.
void add_preload(std::vector<Variable>& variables, const fs::path& library,
                 const std::string& successor)
{
    const bool has_space = library.string().find(' ') != std::string::npos;
    if (has_space) {
        add_entry(variable_in(variables, "LD_LIBRARY_PATH"), library.parent_path(), ":;");
    }
    add_entry(variable_in(variables, "LD_PRELOAD"), has_space ? library.filename() : library, ":",
              successor);
}

void add_entry(Variable& list, const std::string& entry, const char* separators,
               const std::string& successor)
{
    if (entry.find_first_of(separators) != std::string::npos) {
        throw std::runtime_error(list.name + " cannot hold the path " + entry +
                                 "; use one without any of '" + separators + "'");
    }
    const auto place_of = [&](const std::string& wanted) {
        return (':' + list.value + ':').find(':' + wanted + ':');
    };
    if (place_of(entry) != std::string::npos) {
        return;
    }
    if (!successor.empty() && place_of(successor) != std::string::npos) {
        list.value.insert(place_of(successor), entry + ':');
    } else {
        list.value += list.value.empty() ? entry : ':' + entry;
    }
}

std::string current_value(const char* name)
{
    const char* value = std::getenv(name);
    return value == nullptr ? "" : value;
}

std::optional<fs::path> find_program(const std::string& name)
{
    const auto is_program = [](const fs::path& file) {
        std::error_code unreachable;
        return fs::is_regular_file(file, unreachable) && ::access(file.c_str(), X_OK) == 0;
    };
    if (name.find('/') != std::string::npos) {
        return is_program(name) ? std::optional(name) : std::nullopt;
    }
    std::istringstream directories(current_value("PATH"));
    for (std::string directory; std::getline(directories, directory, ':');) {
        if (is_program(fs::path(directory) / name)) {
            return fs::path(directory) / name;
        }
    }
    return std::nullopt;
}

// Which UCX a program uses shows only once it runs, so this provides for every installed release.
std::vector<Variable> loading_environment(const Installation& installation)
{
    std::vector<Variable> variables;
    const std::vector<Release> releases = installation.releases();
    add_preload(variables, installation.preload_shim());
    // A program with AddressSanitizer would otherwise refuse to start behind any preloaded library.
    add_entry(variable_in(variables, "ASAN_OPTIONS"), "verify_asan_link_order=0", ":");
    if (releases.back() >= uct::first_with_plugin_path) {
        variables.push_back(plugin_path(installation.adopted_directories(), installation));
    }
    Variable allocators{"UCX_ALLOC_PRIO", current_value("UCX_ALLOC_PRIO")};
    if (allocators.value.empty()) {
        allocators.value = "md:zipc,md:sysv,md:posix,thp,md:*,mmap,heap";
    }
    variables.push_back(allocators);
    return variables;
}

Variable plugin_path_with(const fs::path& directory, const Installation& installation)
{
    return plugin_path({directory}, installation);
}

std::string as_export(const Variable& variable)
{
    std::string line = "export " + variable.name + "='";
    for (const char letter : variable.value) {
        line += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
    }
    return line + '\'';
}

}  // namespace zipc::tool
