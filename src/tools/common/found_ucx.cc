#include "tools/common/found_ucx.h"

#include "tools/common/child.h"
#include "tools/common/library.h"

#include <ucp/api/ucp.h>

#include <iostream>

namespace zipc::tool {

namespace fs = std::filesystem;

namespace {

bool is_libucp(const fs::path& file)
{
    const std::string name = file.filename();
    return name.rfind("libucp.so.0", 0) == 0 || name.rfind("libucp-", 0) == 0;
}

// By libuct, which a module needs too. The lines read "libuct.so.0 => PATH (ADDRESS)". Given a
// link, ldd would take the program's $ORIGIN from where the link is.
std::optional<fs::path> libucp_used_by(const fs::path& program)
{
    for (const std::string& line : run_child({"ldd", fs::canonical(program)}).tagged("\tlibuct")) {
        if (const std::size_t start = line.find('/'); start != std::string::npos) {
            return libucp_under(
                fs::path(line.substr(start, line.rfind(" (") - start)).parent_path());
        }
    }
    return std::nullopt;
}

fs::path libucp_named_by(const std::string& wanted)
{
    const auto path = fs::exists(wanted) ? fs::path(wanted) : find_program(wanted);
    if (!path) {
        throw std::runtime_error("there is no '" + wanted + "'; give a path that exists");
    }
    const auto found = fs::is_directory(*path) ? libucp_under(*path)
                       : is_libucp(*path)      ? path
                                               : libucp_used_by(*path);
    if (!found) {
        throw std::runtime_error("'" + wanted +
                                 "' neither holds UCX nor links with it; name UCX's prefix, a "
                                 "Python or its virtual environment, or an mpiexec");
    }
    return *found;
}

}  // namespace

std::optional<fs::path> libucp_under(const fs::path& directory)
{
    if (directory.empty()) {
        return std::nullopt;
    }
    for (const char* below :
         {"", "lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"}) {
        std::error_code absent;
        for (const fs::path& file : fs::directory_iterator(directory / below, absent)) {
            if (is_libucp(file)) {
                return file;
            }
        }
    }
    return std::nullopt;
}

FoundUcx FoundUcx::find(const std::string& wanted, const Installation& installation)
{
    FoundUcx ucx{};
    if (!wanted.empty()) {
        ucx.libucp = libucp_named_by(wanted);
        ucx.found_by = "--ucx";
    } else if (const auto info = find_program("ucx_info");
               const auto its = info ? libucp_used_by(*info) : std::nullopt) {
        ucx.libucp = *its;
        ucx.found_by = "the ucx_info on the PATH";
    } else if (const auto own =
                   libucp_used_by(installation.module(installation.releases().back()))) {
        ucx.libucp = *own;
        ucx.found_by = "the module's own search path";
    } else {
        throw std::runtime_error("no UCX was found; install it, or name its prefix with --ucx");
    }
    ucx.libucp = fs::canonical(ucx.libucp);

    const Transcript inspection = run_self({"inspect-ucx", ucx.libucp});
    const std::vector<std::string> found = inspection.tagged(finding_tag);
    if (found.empty()) {
        throw std::runtime_error(inspection.complaint() +
                                 "; repair that UCX, or name another with --ucx");
    }
    ucx.version = found[0];
    ucx.release =
        Release{static_cast<unsigned>(std::stoul(found[0].substr(found[0].find('.') + 1)))};
    if (!inspection.failure.empty()) {
        ucx.load_error = inspection.complaint();
    }
    return ucx;
}

void inspect_ucx(const fs::path& libucp)
{
    unsigned major = 0;
    unsigned minor = 0;
    unsigned patch = 0;
    ZIPC_FIND(Library(libucp), ucp_get_version)(&major, &minor, &patch);
    std::cout << finding_tag << major << '.' << minor << '.' << patch << std::endl;

    // UCX itself would tell only its debug log. A wheel's UCX has a copy of its own.
    const Installation installation;
    if (installation.serves(Release{minor}) &&
        ::dlopen("libuct.so.0", RTLD_LAZY | RTLD_NOLOAD) != nullptr) {
        const Library module(installation.module(Release{minor}), RTLD_NOW);
    }
}

void require_module(const FoundUcx& ucx, const Installation& installation)
{
    if (!installation.serves(ucx.release)) {
        throw std::runtime_error(
            "there is no module for UCX " + name_of(ucx.release) + ", only for " +
            installation.release_names() +
            "; build zipc with --with-ucx for it into the same prefix, or name "
            "the UCX that your program uses with --ucx");
    }
    if (ucx.load_error) {
        throw std::runtime_error(*ucx.load_error +
                                 "; build zipc again, with --with-ucx for this UCX");
    }
}

}  // namespace zipc::tool
