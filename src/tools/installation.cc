#include "tools/installation.h"

#include <algorithm>
#include <stdexcept>

namespace zipc::tool {

namespace fs = std::filesystem;

namespace {

fs::path existing(const fs::path& file)
{
    if (!fs::exists(file)) {
        throw std::runtime_error(file.string() +
                                 " is missing; run 'make install', and use the installed zipc");
    }
    return file;
}

}  // namespace

Installation::Installation()
    : library_dir_(
          (fs::read_symlink("/proc/self/exe").parent_path() / ZIPC_BIN_TO_LIB).lexically_normal())
{
}

fs::path Installation::module() const
{
    return existing(library_dir_ / "ucx/libuct_zipc.so.0");
}

fs::path Installation::preload_shim() const
{
    return existing(library_dir_ / "zipc/libzipc_preload.so");
}

fs::path Installation::adopted_root() const
{
    return library_dir_ / "zipc/adopted";
}

std::vector<fs::path> Installation::adopted_directories() const
{
    std::error_code none_adopted;
    const fs::directory_iterator entries(adopted_root(), none_adopted);
    std::vector<fs::path> directories(begin(entries), end(entries));
    std::sort(directories.begin(), directories.end());
    return directories;
}

}  // namespace zipc::tool
