#include "tools/launch/adopt.h"

#include "base/descriptor.h"
#include "loader/relink.h"
#include "tools/common/clients.h"
#include "tools/common/library.h"

#include <ucp/api/ucp.h>
#include <unistd.h>

#include <stdexcept>
#include <string>

namespace zipc::tool {

namespace fs = std::filesystem;

namespace {

// A wheel's copy of "libuct" is named like "libuct-1141f529.so.0.0.0".
std::vector<fs::path> renamed_copies(const fs::path& directory, const std::string& library,
                                     std::error_code& error)
{
    std::vector<fs::path> found;
    for (const fs::path& file : fs::directory_iterator(directory, error)) {
        const std::string name = file.filename();
        if (name.rfind(library + '-', 0) == 0 && name.find(".so") != std::string::npos) {
            found.push_back(file);
        }
    }
    return found;
}

fs::path renamed_library(const fs::path& directory, const std::string& library)
{
    std::error_code error;
    const std::vector<fs::path> found = renamed_copies(directory, library, error);
    if (error) {
        throw std::runtime_error("cannot read " + directory.string() + ": " + error.message());
    }
    if (found.size() != 1) {
        throw std::runtime_error(
            directory.string() + " holds " + (found.empty() ? "no " : "more than one ") + library +
            "-*.so*; name one wheel's library directory, such as site-packages/nixl_cu12.libs");
    }
    return found[0];
}

// Loads it, so that the copy can be tried against it.
Release adoptable_release(const fs::path& libucp, const Installation& installation)
{
    unsigned major = 0;
    unsigned minor = 0;
    unsigned patch = 0;
    const Library ucp(libucp);
    ZIPC_FIND(ucp, ucp_get_version)(&major, &minor, &patch);
    const Release release{minor};
    const std::string carried = "the wheel carries UCX " + name_of(release);
    if (release < uct::first_with_plugin_path) {
        throw std::runtime_error(
            carried +
            ", which has no plugin path; leave this step out, for 'zipc run' serves that "
            "UCX if there is a module for it");
    }
    if (!installation.serves(release)) {
        throw std::runtime_error(
            carried + ", but this zipc is built for UCX " + installation.release_names() +
            "; build zipc for that UCX, or install another release of the wheel");
    }
    if (uct::is_snapshot(ucp.handle(), release)) {
        throw std::runtime_error(uct::snapshot_refusal);
    }
    return release;
}

// A file under a name that UCX ignores. Unless it is published, it goes, and so do the directories
// that were made for it.
class Draft {
public:
    explicit Draft(const fs::path& directory)
        : file_(directory / (".draft-" + std::to_string(::getpid()))), made_{file_}
    {
        std::error_code unknown;
        for (fs::path above = directory; !fs::exists(fs::symlink_status(above, unknown));
             above = above.parent_path()) {
            made_.push_back(above);
        }
    }
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft()
    {
        std::error_code ignored;
        for (const fs::path& path : made_) {
            fs::remove(path, ignored);
        }
    }

    [[nodiscard]] const fs::path& file() const { return file_; }

    void write(const fs::path& module, const loader::UcxNames& names) const
    {
        std::error_code error;
        fs::create_directories(file_.parent_path(), error);
        if (!error) {
            const Descriptor copy(
                ::open(file_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0777));
            error.assign(
                copy.valid() ? loader::write_relinked(module.c_str(), names, copy.get()) : errno,
                std::generic_category());
        }
        if (error) {
            throw std::runtime_error("cannot write to " + file_.parent_path().string() + ": " +
                                     error.message() +
                                     "; name another directory: zipc adopt LIBSDIR PLUGINDIR");
        }
    }

    void publish(const fs::path& name)
    {
        fs::rename(file_, name);
        made_.clear();
    }

private:
    fs::path file_;
    std::vector<fs::path> made_;  // Innermost first.
};

bool holds_renamed_ucx(const fs::path& directory)
{
    std::error_code unreadable;
    return !renamed_copies(directory, "libuct", unreadable).empty();
}

}  // namespace

bool cannot_be_plugin_directory(const std::string& name)
{
    std::error_code unknown;
    return holds_renamed_ucx(name) || (fs::exists(name, unknown) && python_named_by(name));
}

std::vector<fs::path> wheels_named_by(const std::string& name)
{
    const std::optional<fs::path> python = python_named_by(name);
    if (!python) {
        return mpiexec_named_by(name) ? std::vector<fs::path>{} : std::vector<fs::path>{name};
    }
    std::vector<fs::path> wheels;
    for (const fs::path& packages : import_path_of(*python)) {
        std::error_code absent;
        for (const fs::path& directory : fs::directory_iterator(packages, absent)) {
            if (directory.extension() == ".libs" && holds_renamed_ucx(directory)) {
                wheels.push_back(directory);
            }
        }
    }
    return wheels;
}

fs::path adopt(const Installation& installation, const fs::path& wheel_libraries,
               const std::optional<fs::path>& plugin_directory)
{
    const fs::path libraries = fs::absolute(wheel_libraries);
    const fs::path libuct = renamed_library(libraries, "libuct").filename();
    const std::string libucs = renamed_library(libraries, "libucs").filename();
    const std::string libucm = renamed_library(libraries, "libucm").filename();
    const fs::path original =
        installation.module(adoptable_release(renamed_library(libraries, "libucp"), installation));

    const std::string own_name = libuct.string().substr(0, libuct.string().find('.'));
    const fs::path directory = fs::weakly_canonical(
        fs::absolute(plugin_directory.value_or(installation.adopted_root() / own_name)));
    if (directory == fs::canonical(original.parent_path()) ||
        directory == fs::weakly_canonical(installation.plugin_directory())) {
        throw std::runtime_error(directory.string() +
                                 " holds the module itself; name another directory");
    }
    // The copy gets no search path to the wheel. It therefore loads only where the wheel's UCX is
    // loaded already, and any other UCX passes over it.
    Draft draft(directory);
    draft.write(original, {libuct.c_str(), libucs.c_str(), libucm.c_str()});
    const Library tried(draft.file(), RTLD_NOW);

    // UCX looks for modules whose names end as that of its own libucs does.
    fs::path module = directory / ("libuct_zipc" + libucs.substr(libucs.find('.')));
    draft.publish(module);
    return module;
}

}  // namespace zipc::tool
