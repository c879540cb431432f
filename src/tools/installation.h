#pragma once

#include <filesystem>
#include <vector>

namespace zipc::tool {

// The installed files around this program. Found relative to it, so that they can be moved.
// Those that must exist throw std::runtime_error if they do not.
class Installation {
public:
    Installation();

    [[nodiscard]] std::filesystem::path module() const;
    [[nodiscard]] std::filesystem::path preload_shim() const;

    // Holds a plugin directory for each UCX that 'zipc adopt' has been given.
    [[nodiscard]] std::filesystem::path adopted_root() const;
    [[nodiscard]] std::vector<std::filesystem::path> adopted_directories() const;

private:
    std::filesystem::path library_dir_;
};

}  // namespace zipc::tool
