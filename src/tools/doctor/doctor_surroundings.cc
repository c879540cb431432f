// The rules and limits that a process started from here would meet.

#include "base/memory_map.h"
#include "base/own_memory.h"
#include "tools/common/environment.h"
#include "tools/doctor/doctor.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <fstream>
#include <thread>

namespace zipc::tool {
namespace {

// 0 if the kernel has no such setting.
std::uint64_t kernel_setting(const std::string& name)
{
    std::uint64_t value = 0;
    std::ifstream("/proc/sys/" + name) >> value;
    return value;
}

void check_ptrace(Diagnosis& diagnosis)
{
    const std::uint64_t scope = kernel_setting("kernel/yama/ptrace_scope");
    if (scope == 1) {
        diagnosis.add("ptrace", Verdict::note,
                      "Yama's ptrace_scope is 1, so the kernel path needs each process to let this "
                      "user's others trace it; zipc does that unless UCX_ZIPC_SET_PTRACER is off");
    } else if (scope != 0) {
        diagnosis.add(
            "ptrace", Verdict::warning,
            "Yama's ptrace_scope is " + std::to_string(scope) + ", which can close the kernel path",
            "run 'sysctl kernel.yama.ptrace_scope=1' as root, or let UCX allocate the memory");
    } else if (::prctl(PR_GET_SECCOMP) > 0) {
        diagnosis.add(
            "ptrace", Verdict::note, "a seccomp filter is in force",
            "if the kernel path is not taken, allow process_vm_readv and process_vm_writev in it");
    } else {
        diagnosis.add("ptrace", Verdict::ok, "neither Yama nor seccomp restricts access to peers");
    }
}

// By trying each call, since distributions bring some of them to older releases.
void check_kernel(Diagnosis& diagnosis)
{
    const std::size_t before = diagnosis.findings.size();
    std::byte own{};
    if (populate_pages({&own, 1}, Access::read_only) == EINVAL) {
        diagnosis.add("kernel", Verdict::note,
                      "it has no MADV_POPULATE_READ (Linux 5.14), so the first pass over a peer's "
                      "mapped memory is slower");
    }
    if (!MemoryMap().is_quick()) {
        diagnosis.add("kernel", Verdict::note,
                      "it has no PROCMAP_QUERY (Linux 6.11), so messages under 8 MiB from a "
                      "program's own shared memory take the kernel path");
    }
    bool can_spare_locks = false;
    std::thread([&] { can_spare_locks = leave_shared_descriptors(); }).join();
    if (!can_spare_locks) {
        diagnosis.add("kernel", Verdict::warning,
                      "it has no close_range (Linux 5.9) and unshare is forbidden, so a program's "
                      "own shared files are not mapped",
                      "allow unshare in the seccomp profile, or let UCX allocate the memory");
    }
    if (diagnosis.findings.size() == before) {
        diagnosis.add("kernel", Verdict::ok, "it has every system call that zipc can use");
    }
}

void check_namespaces(Diagnosis& diagnosis)
{
    // The kernel gives its first namespaces these numbers.
    constexpr std::array<std::pair<const char*, ino_t>, 3> initial{
        {{"pid", 0xEFFFFFFC}, {"user", 0xEFFFFFFD}, {"ipc", 0xEFFFFFFF}}};
    std::string own;
    for (const auto& [kind, number] : initial) {
        struct stat facts {};
        if (::stat((std::string("/proc/self/ns/") + kind).c_str(), &facts) == 0 &&
            facts.st_ino != number) {
            own += (own.empty() ? "" : ", ") + std::string(kind);
        }
    }
    if (own.empty()) {
        diagnosis.add("namespaces", Verdict::ok,
                      "this process has the host's PID, user and IPC namespaces");
        return;
    }
    diagnosis.add("namespaces", Verdict::note, "this process has its own namespaces: " + own,
                  current_value("UCX_ZIPC_DIR").empty()
                      ? "to reach peers outside, share a network namespace or a UCX_ZIPC_DIR; for "
                        "the kernel path, share PID and user namespaces"
                      : "give peers outside the same UCX_ZIPC_DIR; for the kernel path, share PID "
                        "and user namespaces");
}

void check_limits(Diagnosis& diagnosis)
{
    struct Limit {
        decltype(RLIMIT_AS) resource;
        rlim_t comfortable;
        const char* option;
        rlim_t unit;
        const char* consequence;
    };
    constexpr std::array limits{
        Limit{RLIMIT_NOFILE, 1024, "-n", 1,
              "which leaves room for few peers and mapped allocations"},
        Limit{RLIMIT_FSIZE, RLIM_INFINITY, "-f", 1024, "and larger allocations cannot be mapped"},
        Limit{RLIMIT_AS, RLIM_INFINITY, "-v", 1024,
              "and peers' memory is mapped only within three quarters of that"},
        Limit{RLIMIT_NPROC, 256, "-u", 1, "and each process needs a thread for zipc"}};
    const std::size_t before = diagnosis.findings.size();
    for (const Limit& limit : limits) {
        if (rlimit set{};
            ::getrlimit(limit.resource, &set) == 0 && set.rlim_cur < limit.comfortable) {
            const std::string command = std::string("'ulimit ") + limit.option + "'";
            diagnosis.add("limits", Verdict::warning,
                          command + " is " + std::to_string(set.rlim_cur / limit.unit) + ", " +
                              limit.consequence,
                          "raise it with " + command);
        }
    }
    constexpr std::uint64_t usual_mappings = 65530;
    if (const std::uint64_t mappings = kernel_setting("vm/max_map_count");
        mappings != 0 && mappings < usual_mappings) {
        diagnosis.add("limits", Verdict::warning,
                      "vm.max_map_count is only " + std::to_string(mappings),
                      "raise it with sysctl");
    }
    if (cpu_set_t cores;
        ::sched_getaffinity(0, sizeof(cores), &cores) == 0 && CPU_COUNT(&cores) < 2) {
        diagnosis.add("limits", Verdict::warning,
                      "only one core is allowed, so processes that poll will take turns",
                      "give each process a core");
    }
    if (diagnosis.findings.size() == before) {
        diagnosis.add("limits", Verdict::ok,
                      "descriptors, file size, address space, threads and cores suffice");
    }
}

}  // namespace

void check_surroundings(Diagnosis& diagnosis)
{
    check_kernel(diagnosis);
    check_ptrace(diagnosis);
    check_namespaces(diagnosis);
    check_limits(diagnosis);
}

}  // namespace zipc::tool
