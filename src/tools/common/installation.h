#pragma once

#include "uct/releases.h"

#include <filesystem>
#include <string>
#include <vector>

namespace zipc::tool {

using uct::Release;

// Such as "1.22".
std::string name_of(Release release);

// The installed files around this program. Found relative to it, so that they can be moved.
// Those that must exist throw std::runtime_error if they do not.
class Installation {
public:
    Installation();

    // Those for which there is a module, oldest first, and the same as "1.13, 1.22".
    [[nodiscard]] std::vector<Release> releases() const;
    [[nodiscard]] std::string release_names() const;
    [[nodiscard]] bool serves(Release release) const;

    [[nodiscard]] std::filesystem::path module(Release release) const;
    [[nodiscard]] std::filesystem::path plugin_directory() const;
    [[nodiscard]] std::filesystem::path preload_shim() const;
    [[nodiscard]] std::filesystem::path shared_heap() const;
    [[nodiscard]] std::filesystem::path client_trial() const;

    // Holds a plugin directory for each UCX that 'zipc adopt' has been given.
    [[nodiscard]] std::filesystem::path adopted_root() const;
    [[nodiscard]] std::vector<std::filesystem::path> adopted_directories() const;

private:
    std::filesystem::path library_dir_;
};

}  // namespace zipc::tool
