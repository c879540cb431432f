#pragma once

#include "tools/common/installation.h"

#include <optional>

namespace zipc::tool {

// A UCX on this host.
struct FoundUcx {
    // `wanted` is a UCX's prefix or library directory, its libucp, or a program or library that
    // links with it. If empty, it is the UCX of the ucx_info on the PATH, or else the one that the
    // newest module was built with. Throws std::runtime_error, with the cause and the remedy.
    static FoundUcx find(const std::string& wanted, const Installation& installation);

    std::filesystem::path libucp;
    std::string found_by;
    std::string version;
    Release release;
    std::optional<std::string> load_error;  // Of the installation's module for that release.
};

// In a UCX's prefix or library directory.
std::optional<std::filesystem::path> libucp_under(const std::filesystem::path& directory);

// The child's side of find(): loads that UCX and its module, and prints what it finds.
void inspect_ucx(const std::filesystem::path& libucp);

// Throws unless the installation has a module for that UCX.
void require_module(const FoundUcx& ucx, const Installation& installation);

}  // namespace zipc::tool
