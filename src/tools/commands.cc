#include "tools/commands.h"

#include "base/bytes.h"
#include "base/job.h"
#include "tools/common/files.h"
#include "tools/doctor/doctor.h"
#include "tools/json.h"
#include "tools/launch/adopt.h"
#include "tools/launch/shared_heap.h"
#include "tools/launch/supervisor.h"
#include "tools/stat/stat.h"
#include "tools/stat/summary.h"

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

ExitCode become(const std::vector<std::string>& words, const std::vector<Variable>& variables)
{
    const int code = execute(words, variables);
    std::cerr << "zipc: cannot run '" << words[0] << "': " << std::strerror(code) << '\n';
    return code == ENOENT ? ExitCode::not_found : ExitCode::not_executable;
}

// With nowhere to put it, the job runs all the same.
void place_marker()
{
    std::string path = temporary_name("zipc-run");
    if (Descriptor(::mkstemp(path.data())).valid()) {
        const std::string marker = std::to_string(::getpid()) + ',' +
                                   std::to_string(job::identity_of_stderr()) + ':' + path;
        ::setenv(job::marker_variable, marker.c_str(), 1);
    }
}

WaitStatus run_with_summary(const std::vector<std::string>& words, std::vector<Variable> variables,
                            const LaunchOptions& options)
{
    const SummaryDirectory records;
    variables.push_back(records.variable());
    const WaitStatus status = supervise([&] { return static_cast<int>(become(words, variables)); });
    std::cerr << as_text(records.read(), options.mpi.has_value());
    return status;
}

std::vector<ListedProcess> look_at_all()
{
    std::vector<ListedProcess> listed;
    for (const auto& [pid, program] : processes_with_zipc()) {
        try {
            if (auto snapshot = WatchedJob(pid).look(WatchedJob::Wait::briefly)) {
                listed.push_back({program, std::move(*snapshot)});
            }
        } catch (const std::runtime_error& error) {
            std::cerr << "zipc: " << error.what() << '\n';
        }
    }
    return listed;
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

ExitCode run_command(const std::vector<std::string>& words, const LaunchOptions& options,
                     Epilogue epilogue)
{
    if (options.has_shared_heap) {
        warn_of_programs_without_heap(words, options.mpi.has_value());
    }
    std::vector<Variable> variables = environment(options);
    // A 'zipc run' around this one leaves the last word to it.
    job::remove_marker();
    ::unsetenv(job::marker_variable);
    // But one with --summary keeps it, for it reports on the whole job.
    std::error_code absent;
    const bool cannot_start = !current_value("PATH").empty() && !find_program(words[0]);
    if (fs::exists(current_value(job::summary_variable), absent) || cannot_start) {
        epilogue = Epilogue::none;
    }
    if (epilogue == Epilogue::summary) {
        end_like(run_with_summary(words, std::move(variables), options));
    }
    // It is the preloaded library that removes the marker and prints the line.
    if (epilogue == Epilogue::line_if_unused && current_value(job::summary_variable).empty() &&
        obstacle_to_preloading(words[0]).empty()) {
        place_marker();
    }
    const ExitCode code = become(words, variables);
    job::remove_marker();
    return code;
}

ExitCode print_environment(const LaunchOptions& options)
{
    std::string lines;
    for (const Variable& variable : environment(options)) {
        lines += as_export(variable) + '\n';
    }
    return print(lines);
}

ExitCode adopt_wheels(const std::vector<std::string>& names,
                      const std::optional<fs::path>& plugin_directory)
{
    const Installation installation;
    std::vector<fs::path> wheels;
    for (const std::string& name : names) {
        const std::vector<fs::path> more = wheels_named_by(name);
        wheels.insert(wheels.end(), more.begin(), more.end());
    }
    if (wheels.empty()) {
        return print("There is nothing to adopt: only a wheel's renamed UCX takes a copy.\n");
    }
    if (!plugin_directory) {
        for (const fs::path& libraries : wheels) {
            print("Wrote " + adopt(installation, libraries, std::nullopt).string() + '\n');
        }
        return print("'zipc run' now loads it into that UCX.\n");
    }
    if (wheels.size() > 1) {
        throw std::runtime_error("a PLUGINDIR serves one wheel, and there are " +
                                 std::to_string(wheels.size()) + "; name one, such as " +
                                 wheels[0].string());
    }
    // First, for it refuses a directory that the variable cannot hold.
    const auto directory = fs::absolute(*plugin_directory).lexically_normal();
    const std::string setting = as_export(plugin_path_with(directory, installation));
    const auto module = adopt(installation, wheels[0], directory);
    return print("Wrote " + module.string() + "\nSet this before 'zipc run':\n" + setting + '\n');
}

ExitCode print_diagnosis(const std::string& setup, Format format)
{
    const Diagnosis diagnosis = diagnose(setup);
    print(format == Format::json ? as_json(diagnosis) : as_text(diagnosis));
    return diagnosis.zipc_would_be_used() ? ExitCode::success : ExitCode::failure;
}

ExitCode list_processes(Schedule schedule, Format format)
{
    for (std::uint64_t looks = 0; looks < schedule.count; ++looks) {
        if (looks != 0) {
            std::this_thread::sleep_for(schedule.interval);
        }
        const std::vector<ListedProcess> listed = look_at_all();
        if (format == Format::text) {
            print(listed.empty() ? "None of your processes has zipc open.\n" : as_text(listed));
            continue;
        }
        for (const ListedProcess& process : listed) {
            print(as_json(process.snapshot));
        }
    }
    return ExitCode::success;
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
