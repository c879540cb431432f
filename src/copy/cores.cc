#include "copy/cores.h"

#include "base/descriptor.h"

#include <fcntl.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <sstream>
#include <string>

namespace zipc {
namespace {

namespace fs = std::filesystem;

// Not an ifstream, whose descriptor would survive another thread's exec.
std::istringstream read_small_file(const fs::path& path)
{
    std::array<char, 4096> text{};
    const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    const ssize_t size = file.valid() ? ::read(file.get(), text.data(), text.size()) : 0;
    return std::istringstream(
        std::string(text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))));
}

// Whole cores that one cgroup's own quota grants. "max" and -1, in versions 2 and 1, mean no limit.
unsigned quota_cores(const fs::path& group)
{
    long quota = 0;
    long period = 0;
    if (!(read_small_file(group / "cpu.max") >> quota >> period)) {
        read_small_file(group / "cpu.cfs_quota_us") >> quota;
        read_small_file(group / "cpu.cfs_period_us") >> period;
    }
    return quota > 0 && period > 0 ? static_cast<unsigned>(std::max(quota / period, 1L)) : UINT_MAX;
}

unsigned cgroup_cores(const fs::path& root)
{
    unsigned cores = UINT_MAX;
    std::istringstream memberships = read_small_file(root / "proc/self/cgroup");
    std::string number;
    std::string controllers;
    std::string path;
    while (std::getline(memberships, number, ':') && std::getline(memberships, controllers, ':') &&
           std::getline(memberships, path)) {
        // Every ancestor's quota binds too. In a container, only the mount's top may exist.
        fs::path group = root / "sys/fs/cgroup" / controllers;
        cores = std::min(cores, quota_cores(group));
        for (const fs::path& step : fs::path(path).relative_path()) {
            group /= step;
            cores = std::min(cores, quota_cores(group));
        }
    }
    return cores;
}

}  // namespace

unsigned allowed_cores(const fs::path& root)
{
    cpu_set_t mask;
    if (::sched_getaffinity(0, sizeof(mask), &mask) != 0) {
        return 1;
    }
    return std::min(static_cast<unsigned>(CPU_COUNT(&mask)), cgroup_cores(root));
}

std::optional<unsigned> runnable_threads(const fs::path& root)
{
    std::string average;
    unsigned runnable = 0;
    if (read_small_file(root / "proc/loadavg") >> average >> average >> average >> runnable) {
        return runnable;
    }
    return std::nullopt;
}

}  // namespace zipc
