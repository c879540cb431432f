#include "tools/launch/adopt.h"

#include "tools/common/child.h"
#include "tools/common/library.h"

#include <ucp/api/ucp.h>
#include <unistd.h>

#include <stdexcept>
#include <string>

namespace zipc::tool {

namespace fs = std::filesystem;

namespace {

// A wheel's copy of "libuct" is named like "libuct-1141f529.so.0.0.0".
fs::path renamed_library(const fs::path& directory, const std::string& library)
{
    std::error_code error;
    std::vector<fs::path> found;
    for (const fs::path& file : fs::directory_iterator(directory, error)) {
        const std::string name = file.filename();
        if (name.rfind(library + '-', 0) == 0 && name.find(".so") != std::string::npos) {
            found.push_back(file);
        }
    }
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
            carried + ", which has no plugin path; install a release of the wheel that carries " +
            name_of(uct::first_with_plugin_path));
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

void run_patchelf(std::vector<std::string> words)
{
    words.insert(words.begin(), "patchelf");
    if (const Transcript patched = run_child(words); !patched.failure.empty()) {
        throw std::runtime_error(
            "patchelf failed to rename the module's libraries: " + patched.complaint() +
            "; install it with 'apt install patchelf' or 'pip install patchelf'");
    }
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

    void copy_from(const fs::path& source) const
    {
        try {
            fs::create_directories(file_.parent_path());
            fs::copy_file(source, file_, fs::copy_options::overwrite_existing);
            fs::permissions(file_, fs::perms::owner_write, fs::perm_options::add);
        } catch (const fs::filesystem_error& error) {
            throw std::runtime_error("cannot write to " + file_.parent_path().string() + ": " +
                                     error.code().message() +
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

}  // namespace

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
    draft.copy_from(original);
    run_patchelf({"--replace-needed", "libuct.so.0", libuct, "--replace-needed", "libucs.so.0",
                  libucs, "--replace-needed", "libucm.so.0", libucm, draft.file()});
    const Library tried(draft.file(), RTLD_NOW);

    // UCX looks for modules whose names end as that of its own libucs does.
    fs::path module = directory / ("libuct_zipc" + libucs.substr(libucs.find('.')));
    draft.publish(module);
    return module;
}

}  // namespace zipc::tool
