#pragma once

#include "tools/bench/bench.h"
#include "tools/launch/mpi.h"

#include <sys/types.h>

// What each command does once its arguments have been read.

namespace zipc::tool {

// As a shell gives them.
enum class ExitCode { success = 0, failure = 1, misuse = 2, not_executable = 126, not_found = 127 };

enum class Format { text, json };

struct Schedule {
    std::chrono::duration<double> interval;
    std::uint64_t count;
};

struct LaunchOptions {
    std::optional<Mpi> mpi;
    bool has_shared_heap = false;
};

// What 'zipc run' says on standard error when the job ends.
enum class Epilogue { none, line_if_unused, summary };

ExitCode print(const std::string& text);

ExitCode run_command(const std::vector<std::string>& words, const LaunchOptions& options,
                     Epilogue epilogue);
ExitCode print_environment(const LaunchOptions& options);
ExitCode adopt_wheels(const std::vector<std::string>& names,
                      const std::optional<std::filesystem::path>& plugin_directory);
ExitCode print_diagnosis(const std::string& setup, Format format);
ExitCode list_processes(Schedule schedule, Format format);
ExitCode watch(pid_t pid, Schedule schedule, Format format);
ExitCode benchmark(const BenchOptions& options, const std::filesystem::path& plot, Format format);

}  // namespace zipc::tool
