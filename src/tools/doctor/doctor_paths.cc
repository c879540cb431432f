// The doctor's trials in host memory.

#include "base/bytes.h"
#include "tools/common/files.h"
#include "tools/doctor/doctor.h"
#include "tools/trial/trial.h"

#include <cstring>

namespace zipc::tool {
namespace {

struct PathCheck {
    const char* check;
    const char* what;
    Memory memory;
    const char* counter;  // Shows that the path was taken.
    const char* usual_remedy;
};

const std::array path_checks{
    PathCheck{"mapped-path", "memory that UCX allocates is mapped into the peer", Memory::allocated,
              "mapped_bytes", "put md:zipc first in UCX_ALLOC_PRIO, or unset it"},
    PathCheck{"shared-memory", "a program's own shared memory is mapped into the peer",
              Memory::shared, "mapped_bytes", "mount /proc, or let UCX allocate the memory"},
    PathCheck{"kernel-path", "private memory is copied through the kernel", Memory::heap,
              "kernel_bytes", "allow process_vm_readv and process_vm_writev"},
    PathCheck{"served-path", "atomics on private memory are served by its owner", Memory::heap,
              "served_atomics", "unset UCX_ATOMIC_MODE"}};

constexpr const char* look_closer = "run a program with UCX_LOG_LEVEL=debug, and look for 'zipc'";

bool carried_by_zipc(const TrialResult& result)
{
    return result.passed() && result.counters["put_bytes"] != 0 &&
           result.counters["get_bytes"] != 0;
}

class PathDoctor {
public:
    PathDoctor(const FoundUcx& ucx, const Installation& installation, Diagnosis& diagnosis)
        : ucx_(ucx),
          launched_(loading_environment(installation)),
          forced_(launched_),
          diagnosis_(diagnosis)
    {
        forced_.push_back({"UCX_TLS", "zipc,self"});
        forced_.push_back({"UCX_ZIPC_CORE_DISTANCE", "medium"});  // Or no path is certain.
    }

    bool check_module()
    {
        const TrialResult result = try_out(Memory::allocated, forced_);
        if (carried_by_zipc(result) && result.counters["am_received_bytes"] != 0) {
            diagnosis_.add("module", Verdict::ok,
                           "it loads, and carries puts, gets and messages between two processes; "
                           "every byte is right");
            return true;
        }
        const bool opened = !result.counters.by_name.empty();
        const std::string complaint = result.transcript.complaint();
        diagnosis_.add_complaint("module", Verdict::failure,
                                 opened ? "a trial failed: " : "UCX does not open it: ", complaint,
                                 opened ? look_closer : remedy_for_unopened(complaint));
        return false;
    }

    void check(const PathCheck& path)
    {
        const TrialResult result = try_out(path.memory, forced_);
        if (result.passed() && result.counters[path.counter] != 0) {
            diagnosis_.add(path.check, Verdict::ok, path.what);
            return;
        }
        const std::string complaint = result.transcript.complaint();
        diagnosis_.add_complaint(
            path.check, result.passed() ? Verdict::warning : Verdict::failure,
            result.passed() ? "not taken: " : "a trial failed: ",
            complaint.empty() ? "the bytes are right, but came by a slower path" : complaint,
            result.passed() ? path.usual_remedy : look_closer);
    }

    // With the user's own settings, wherever they come from.
    void check_selection()
    {
        const char* transports = std::getenv("UCX_TLS");
        const std::string setting = transports == nullptr
                                        ? "with UCX_TLS unset"
                                        : std::string("with UCX_TLS=") + transports;
        std::vector<Variable> variables = launched_;
        variables.push_back({"UCX_WARN_UNUSED_ENV_VARS", "y"});
        const TrialResult result = try_out(Memory::allocated, variables);
        check_settings(result.transcript);
        if (!carried_by_zipc(result)) {
            diagnosis_.add("selection", Verdict::failure, "UCX does not choose zipc " + setting,
                           transports == nullptr
                               ? "set UCX_TLS=zipc,self, and look for another value in a ucx.conf"
                               : "set UCX_TLS=zipc,self, or add zipc to your list in lower case; "
                                 "'sm' does not include it");
            return;
        }
        diagnosis_.add("selection", Verdict::ok, "UCX chooses zipc " + setting);
        const TrialResult bare = try_out(Memory::allocated, {});
        if (carried_by_zipc(bare) && bare.counters["mapped_bytes"] != 0) {
            diagnosis_.add(
                "launcher", Verdict::ok,
                "programs that call this UCX themselves need no 'zipc run' in this environment; "
                "an MPI still needs the settings of 'zipc env --mpi'");
        } else {
            diagnosis_.add("launcher", Verdict::note, "start programs with 'zipc run COMMAND...'");
        }
    }

private:
    void check_settings(const Transcript& transcript)
    {
        for (const std::string& line : transcript.lines) {
            const std::size_t at = line.find("unused env");
            if (at != std::string::npos && line.find("UCX_ZIPC_", at) != std::string::npos) {
                diagnosis_.add("settings", Verdict::warning, line.substr(at),
                               "check the spelling against 'zipc run --quiet ucx_info -c'");
                break;
            }
        }
        const std::filesystem::path report = current_value("UCX_ZIPC_REPORT");
        if (!report.empty() && !could_write(report)) {
            const std::string cause = std::strerror(errno);
            diagnosis_.add("settings", Verdict::warning,
                           "cannot write " + report.string() + ": " + cause,
                           "name another file in UCX_ZIPC_REPORT");
        }
    }

    [[nodiscard]] static std::string remedy_for_unopened(const std::string& complaint)
    {
        if (complaint.rfind("Invalid value", 0) == 0) {
            return "correct or unset that variable, whose full name starts with UCX_ (for zipc's "
                   "own, UCX_ZIPC_)";
        }
        return current_value("UCX_MODULES").empty() ? look_closer
                                                    : "add zipc to UCX_MODULES, or unset it";
    }

    [[nodiscard]] TrialResult try_out(Memory memory, const std::vector<Variable>& variables) const
    {
        return run_trial(
            {ucx_.libucp, memory, {Operation::get, Operation::put, Operation::add}, {MiB}},
            variables);
    }

    const FoundUcx& ucx_;
    const std::vector<Variable> launched_;
    std::vector<Variable> forced_;
    Diagnosis& diagnosis_;
};

}  // namespace

void check_paths(const FoundUcx& ucx, const Installation& installation, Diagnosis& diagnosis)
{
    PathDoctor doctor(ucx, installation, diagnosis);
    if (doctor.check_module()) {
        for (const PathCheck& path : path_checks) {
            doctor.check(path);
        }
        doctor.check_selection();
    }
}

}  // namespace zipc::tool
