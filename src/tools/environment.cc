#include "tools/environment.h"

#include <cstdlib>
#include <stdexcept>

namespace zipc::tool {
namespace {

namespace fs = std::filesystem;

std::string current_value(const char* name)
{
    const char* value = std::getenv(name);
    return value == nullptr ? "" : value;
}

const fs::path& existing(const fs::path& file)
{
    if (!fs::exists(file)) {
        throw std::runtime_error(file.string() +
                                 " is missing; run 'make install', and use the installed zipc");
    }
    return file;
}

// The user's entries keep their places: a sanitizer's runtime, for one, must come first.
Variable with_entry(const char* name, const std::string& entry, const char* separators)
{
    if (entry.find_first_of(separators) != std::string::npos) {
        throw std::runtime_error(std::string(name) + " cannot hold the path " + entry +
                                 "; install zipc under one without any of '" + separators + "'");
    }
    const std::string list = current_value(name);
    if ((':' + list + ':').find(':' + entry + ':') != std::string::npos) {
        return {name, list};
    }
    return {name, list.empty() ? entry : list + ':' + entry};
}

}  // namespace

std::vector<Variable> loading_environment(const fs::path& library_dir)
{
    const fs::path module = existing(library_dir / "ucx/libuct_zipc.so.0");
    constexpr bool preload = ZIPC_NEEDS_PRELOAD;
    const Variable loader =
        preload ? with_entry("LD_PRELOAD", existing(library_dir / "zipc/libzipc_preload.so"), ": ")
                : with_entry("UCX_PLUGIN_PATH", module.parent_path(), ":");

    Variable allocators{"UCX_ALLOC_PRIO", current_value("UCX_ALLOC_PRIO")};
    if (allocators.value.empty()) {
        allocators.value = "md:zipc,md:sysv,md:posix,thp,md:*,mmap,heap";
    }
    return {loader, allocators};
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
