#include "base/report.h"

#include "base/counters.h"
#include "base/descriptor.h"
#include "base/limits.h"
#include "base/log.h"

#include <fcntl.h>
#include <ucs/sys/string.h>

#include <climits>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <set>

namespace zipc {
namespace {

struct DueAtExit {
    std::mutex mutex;
    std::set<const std::string*> paths;
};

std::string counters_as_json()
{
    std::string json;
    for (const auto& [name, value] : total_readings()) {
        json.append(json.empty() ? "{\"" : ", \"").append(name).append("\": ") +=
            std::to_string(value);
    }
    return json + "}\n";
}

void write_counters(const std::string& path)
{
    const std::string json = counters_as_json();
    if (const Outcome fits = check_file_size(json.size(), "counters"); !fits) {
        report(fits.error());
        return;
    }
    // Without O_NONBLOCK, a FIFO that nobody reads would hang the exit.
    const Descriptor file(
        ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK, 0666));
    if (!file.valid() ||
        ::write(file.get(), json.data(), json.size()) != static_cast<ssize_t>(json.size())) {
        const Error error = system_failure("write the counters");
        log(UCS_LOG_LEVEL_ERROR,
            error.text + "; set UCX_ZIPC_REPORT to a writable file instead of '" + path + "'");
    }
}

void write_due_reports()
{
    auto& due = per_process<DueAtExit>();
    const std::lock_guard lock(due.mutex);
    for (const std::string* path : due.paths) {
        write_counters(*path);
    }
}

}  // namespace

Report::Report(const std::string& path_pattern)
{
    if (path_pattern.empty()) {
        return;
    }
    [[maybe_unused]] static const int once = std::atexit([] { guarded(write_due_reports); });
    std::array<char, PATH_MAX> path{};
    ucs_fill_filename_template(path_pattern.c_str(), path.data(), path.size());
    path_ = std::filesystem::absolute(path.data());  // The application may chdir later.
    auto& due = per_process<DueAtExit>();
    const std::lock_guard lock(due.mutex);
    due.paths.insert(&path_);
}

Report::~Report()
{
    guarded([this] {
        auto& due = per_process<DueAtExit>();
        const std::lock_guard lock(due.mutex);
        if (due.paths.erase(&path_) != 0) {
            write_counters(path_);
        }
    });
}

}  // namespace zipc
