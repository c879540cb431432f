#include "tools/common/environment.h"

#include <cstdlib>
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

Variable preload_list(const Installation& installation)
{
    Variable list{"LD_PRELOAD", current_value("LD_PRELOAD")};
    add_entry(list, installation.preload_shim(), ": ");
    return list;
}

}  // namespace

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

// Which UCX a program uses shows only once it runs, so this provides for every installed release.
std::vector<Variable> loading_environment(const Installation& installation)
{
    std::vector<Variable> variables;
    const std::vector<Release> releases = installation.releases();
    if (releases.front() < uct::first_with_plugin_path) {
        variables.push_back(preload_list(installation));
    }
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
