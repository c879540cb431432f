#include "tools/common/installation.h"

#include <algorithm>
#include <stdexcept>

namespace zipc::tool {

namespace fs = std::filesystem;

namespace {

fs::path required(fs::path file)
{
    if (!fs::exists(file)) {
        throw std::runtime_error(file.string() + " is missing; run 'make install' again");
    }
    return file;
}

}  // namespace

std::string name_of(Release release)
{
    return "1." + std::to_string(static_cast<unsigned>(release));
}

Installation::Installation()
    : library_dir_(
          (fs::read_symlink("/proc/self/exe").parent_path() / ZIPC_BIN_TO_LIB).lexically_normal())
{
}

std::vector<Release> Installation::releases() const
{
    std::vector<Release> found;
    for (const uct::Marker& marker : uct::markers) {
        if (serves(marker.release)) {
            found.insert(found.begin(), marker.release);
        }
    }
    if (found.empty()) {
        throw std::runtime_error("there is no module under " + (library_dir_ / "zipc").string() +
                                 "; run 'make install', and use the installed zipc");
    }
    return found;
}

std::string Installation::release_names() const
{
    std::string names;
    for (const Release release : releases()) {
        names += (names.empty() ? "" : ", ") + name_of(release);
    }
    return names;
}

bool Installation::serves(Release release) const
{
    return fs::exists(module(release));
}

fs::path Installation::module(Release release) const
{
    return library_dir_ / "zipc" / ("ucx-" + name_of(uct::module_for(release))) /
           "libuct_zipc.so.0";
}

fs::path Installation::plugin_directory() const
{
    return library_dir_ / "ucx";
}

fs::path Installation::preload_shim() const
{
    return required(library_dir_ / "zipc/libzipc_preload.so");
}

fs::path Installation::shared_heap() const
{
    return required(library_dir_ / "zipc/libzipc_heap.so");
}

fs::path Installation::client_trial() const
{
    return required(library_dir_ / "zipc/client_trial.py");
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
