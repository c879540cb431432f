#include "tools/common/clients.h"

#include "tools/common/child.h"

#include <algorithm>
#include <stdexcept>

namespace zipc::tool {

namespace fs = std::filesystem;

namespace {

std::optional<fs::path> program_among(const std::string& name,
                                      std::initializer_list<const char*> name_starts)
{
    const std::optional<fs::path> program = find_program(name);
    const auto starts_it = [&](const char* start) {
        return program->filename().string().rfind(start, 0) == 0;
    };
    return program && std::any_of(name_starts.begin(), name_starts.end(), starts_it)
               ? std::optional(fs::absolute(*program))
               : std::nullopt;
}

}  // namespace

std::optional<fs::path> python_named_by(const std::string& name)
{
    if (name.empty()) {  // As a path, it would stand for the working directory.
        return std::nullopt;
    }
    std::error_code unknown;
    const fs::path of_environment = fs::path(name) / "bin/python3";
    return program_among(fs::exists(of_environment, unknown) ? of_environment.string() : name,
                         {"python", "pypy"});
}

std::optional<fs::path> mpiexec_named_by(const std::string& name)
{
    return program_among(name, {"mpiexec", "mpirun", "oshrun", "orterun"});
}

std::vector<fs::path> import_path_of(const fs::path& python)
{
    const Transcript listing = run_child(
        {python, "-c", "import sys\nfor each in sys.path: print(sys.argv[1] + each)", finding_tag});
    if (!listing.failure.empty()) {
        throw std::runtime_error(python.string() + " does not run: " + listing.complaint() +
                                 "; repair that Python");
    }
    const std::vector<std::string> directories = listing.tagged(finding_tag);
    return {directories.begin(), directories.end()};
}

}  // namespace zipc::tool
