#include "tools/commands.h"

#include "base/bytes.h"
#include "tools/common/files.h"
#include "tools/doctor/doctor.h"
#include "tools/json.h"
#include "tools/launch/adopt.h"
#include "tools/launch/shared_heap.h"
#include "tools/stat/stat.h"

#include <cstring>
#include <fstream>
#include <iostream>
#include <thread>

namespace zipc::tool {

namespace fs = std::filesystem;

namespace {

std::vector<Variable> environment(const LaunchOptions& options)
{
    std::vector<Variable> variables = loading_environment(Installation());
    if (options.has_shared_heap) {
        preload_shared_heap(variables, Installation());
    }
    if (options.mpi) {
        const std::vector<Variable> more = mpi_environment(*options.mpi);
        variables.insert(variables.end(), more.begin(), more.end());
    }
    return variables;
}

// An MPI launcher has the program somewhere among its arguments.
void warn_of_programs_without_heap(const std::vector<std::string>& words, bool is_mpi_launcher)
{
    for (const std::string& word :
         Span<const std::string>{words.data(), is_mpi_launcher ? words.size() : 1}) {
        if (const std::string obstacle = obstacle_to_preloading(word); !obstacle.empty()) {
            std::cerr << "zipc: '" << word << "' runs without the shared heap, because " << obstacle
                      << '\n';
        }
    }
}

[[noreturn]] void cannot_write_plot(const fs::path& plot)
{
    throw std::runtime_error("cannot write " + plot.string() + ": " + std::strerror(errno) +
                             "; name another file with --plot");
}

}  // namespace

ExitCode print(const std::string& text)
{
    if (!(std::cout << text << std::flush)) {
        throw std::runtime_error("cannot write to standard output");
    }
    return ExitCode::success;
}

ExitCode run_command(const std::vector<std::string>& words, const LaunchOptions& options)
{
    if (options.has_shared_heap) {
        warn_of_programs_without_heap(words, options.mpi.has_value());
    }
    const int code = execute(words, environment(options));
    std::cerr << "zipc: cannot run '" << words[0] << "': " << std::strerror(code) << '\n';
    return code == ENOENT ? ExitCode::not_found : ExitCode::not_executable;
}

ExitCode print_environment(const LaunchOptions& options)
{
    std::string lines;
    for (const Variable& variable : environment(options)) {
        lines += as_export(variable) + '\n';
    }
    return print(lines);
}

ExitCode adopt_wheel(const fs::path& libraries, const std::optional<fs::path>& plugin_directory)
{
    const Installation installation;
    if (!plugin_directory) {
        const auto module = adopt(installation, libraries, std::nullopt);
        return print("Wrote " + module.string() + "\n'zipc run' now loads it into that UCX.\n");
    }
    // First, for it refuses a directory that the variable cannot hold.
    const auto directory = fs::absolute(*plugin_directory).lexically_normal();
    const std::string setting = as_export(plugin_path_with(directory, installation));
    const auto module = adopt(installation, libraries, directory);
    return print("Wrote " + module.string() + "\nSet this before 'zipc run':\n" + setting + '\n');
}

ExitCode print_diagnosis(const std::string& ucx, Format format)
{
    const Diagnosis diagnosis = diagnose(ucx);
    print(format == Format::json ? as_json(diagnosis) : as_text(diagnosis));
    return diagnosis.zipc_would_be_used() ? ExitCode::success : ExitCode::failure;
}

ExitCode watch(pid_t pid, Schedule schedule, Format format)
{
    const WatchedJob job(pid);
    std::optional<Snapshot> earlier;
    for (std::uint64_t looks = 0; looks < schedule.count; ++looks) {
        if (earlier) {
            std::this_thread::sleep_for(schedule.interval);
        }
        std::optional<Snapshot> snapshot =
            job.look(earlier ? WatchedJob::Wait::while_it_lives : WatchedJob::Wait::briefly);
        if (!snapshot) {
            std::cerr << "zipc: pid " << pid << " has exited or closed UCX\n";
            return earlier ? ExitCode::success : ExitCode::failure;
        }
        print(format == Format::json ? as_json(*snapshot) : as_text(*snapshot, earlier));
        earlier = std::move(snapshot);
    }
    return ExitCode::success;
}

ExitCode benchmark(const BenchOptions& options, const fs::path& plot, Format format)
{
    // Before the work, and without touching an earlier plot.
    if (!could_write(plot)) {
        cannot_write_plot(plot);
    }
    const Comparison comparison = compare(options);
    print(format == Format::json ? as_json(comparison) : as_text(comparison));
    if (!(std::ofstream(plot) << as_svg(comparison.at_usual_distance()) << std::flush)) {
        cannot_write_plot(plot);
    }
    std::cerr << "The plot is in " << plot.string() << '\n';
    return ExitCode::success;
}

}  // namespace zipc::tool
