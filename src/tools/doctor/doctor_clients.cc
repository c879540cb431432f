// The doctor's trials through a user's own Python or MPI.

#include "base/bytes.h"
#include "tools/common/child.h"
#include "tools/common/clients.h"
#include "tools/common/units.h"
#include "tools/doctor/doctor.h"
#include "tools/launch/mpi.h"
#include "tools/stat/summary.h"

namespace zipc::tool {

namespace fs = std::filesystem;

namespace {

// Each of its two processes prints one finding if its bytes are right.
struct ClientTrial {
    std::string check;
    std::vector<std::string> words;
    std::optional<Mpi> mpi;
};

struct ClientResult {
    // An MPI's launcher may put a rank's name before each line.
    [[nodiscard]] bool is_right() const
    {
        return std::count_if(transcript.lines.begin(), transcript.lines.end(),
                             [](const std::string& line) {
                                 return line.find(finding_tag + "right") != std::string::npos;
                             }) == 2;
    }
    [[nodiscard]] bool is_on_zipc() const { return is_right() && summary.carried_bytes() >= MiB; }

    Transcript transcript;
    JobSummary summary;
};

ClientResult try_out(const ClientTrial& trial, std::vector<Variable> variables)
{
    const SummaryDirectory records;
    variables.push_back(records.variable());
    variables.push_back({"UCX_ZIPC_REPORT", ""});
    if (current_value("UCX_NET_DEVICES").empty()) {
        variables.push_back({"UCX_NET_DEVICES", "lo"});
    }
    if (trial.mpi == Mpi::openmpi) {
        // Open MPI would otherwise refuse this small job in a container or on one core.
        variables.insert(variables.end(),
                         {{"OMPI_ALLOW_RUN_AS_ROOT", "1"},
                          {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
                          {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
                          {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"}});
    }
    Transcript transcript = run_child(trial.words, variables);
    return {std::move(transcript), records.read()};
}

// If neither zipc nor UCX has complained: the first of Python's exceptions, or else the first
// words.
std::string cause_of_failure(const Transcript& transcript)
{
    std::string complaint = transcript.complaint();
    if (complaint != transcript.failure) {
        return complaint;
    }
    for (const std::string mark : {"Error: ", " "}) {
        for (const std::string& line : transcript.lines) {
            if (line.find(mark) != std::string::npos) {
                return mark != " " ? line : complaint + ", and first printed '" + line + "'";
            }
        }
    }
    return complaint;
}

void check_client(const ClientTrial& trial, Diagnosis& diagnosis)
{
    std::vector<Variable> launched = loading_environment(Installation());
    std::string launcher = "zipc run";
    if (trial.mpi) {
        const std::vector<Variable> more = mpi_environment(*trial.mpi);
        launched.insert(launched.end(), more.begin(), more.end());
        launcher += trial.mpi == Mpi::openmpi ? " --mpi openmpi" : " --mpi mpich";
    }
    const ClientResult result = try_out(trial, launched);
    const JobSummary& summary = result.summary;
    if (!result.is_right() && summary.refusals.empty()) {
        diagnosis.add_complaint(trial.check, Verdict::failure,
                                "a trial failed: ", cause_of_failure(result.transcript),
                                "see whether it runs without zipc, and with UCX_TLS unset");
        return;
    }
    if (!result.is_on_zipc()) {
        diagnosis.add_complaint(trial.check, Verdict::failure, "its bytes went around zipc: ",
                                summary.fallbacks.empty()
                                    ? summary.why_nothing_was_carried(trial.mpi.has_value())
                                    : summary.fallbacks[0].reason,
                                "unset UCX_TLS, or add zipc to it");
        return;
    }
    diagnosis.add(trial.check, Verdict::ok,
                  "zipc carried " + as_size(static_cast<double>(summary.carried_bytes())) +
                      " between two processes of " + trial.words[0] + "; every byte is right");
    for (const JobSummary::Fallback& fallback : summary.fallbacks) {
        diagnosis.add_complaint(trial.check, Verdict::warning, "", fallback.reason,
                                "see the manual's page on troubleshooting");
    }
    if (!result.transcript.failure.empty()) {
        diagnosis.add(trial.check, Verdict::warning, "afterwards " + result.transcript.failure,
                      "see whether it ends that way without zipc too");
    }
    if (try_out(trial, {}).is_on_zipc()) {
        diagnosis.add("launcher", Verdict::ok,
                      trial.check + " needs no '" + launcher + "' in this environment");
    } else {
        diagnosis.add("launcher", Verdict::note,
                      "for " + trial.check + ", start programs with '" + launcher + " COMMAND...'");
    }
}

Mpi family_of(const fs::path& mpiexec)
{
    for (const std::string& line : run_child({mpiexec, "--version"}).lines) {
        if (line.find("Open MPI") != std::string::npos ||
            line.find("OpenRTE") != std::string::npos) {
            return Mpi::openmpi;
        }
        if (line.find("HYDRA") != std::string::npos) {
            return Mpi::mpich;
        }
    }
    throw std::runtime_error(mpiexec.string() +
                             " is neither Open MPI's nor MPICH's; try a job of your own under "
                             "'zipc run --summary'");
}

// A distribution's own MPI has its library where the dynamic linker looks.
std::string library_of(const fs::path& mpiexec, Mpi mpi)
{
    const fs::path prefix = fs::canonical(mpiexec).parent_path().parent_path();
    for (const char* directory : {"lib", "lib64"}) {
        const fs::path file =
            prefix / directory / (mpi == Mpi::openmpi ? "libmpi.so.40" : "libmpi.so.12");
        if (fs::exists(file)) {
            return file;
        }
    }
    return mpi == Mpi::openmpi ? "libmpi.so.40" : "libmpich.so.12";
}

void check_mpi4py(const fs::path& python, Diagnosis& diagnosis)
{
    auto mpiexec = mpiexec_named_by(python.parent_path() / "mpiexec");
    mpiexec = mpiexec ? mpiexec : mpiexec_named_by("mpiexec");
    if (!mpiexec) {
        diagnosis.add("mpi4py", Verdict::failure, "there is no mpiexec to try it with",
                      "put its MPI's on the PATH");
        return;
    }
    check_client({"mpi4py",
                  {*mpiexec, "-n", "2", python, Installation().client_trial(), "mpi4py"},
                  family_of(*mpiexec)},
                 diagnosis);
}

}  // namespace

void check_mpi(const fs::path& mpiexec, Diagnosis& diagnosis)
{
    const Mpi mpi = family_of(mpiexec);
    check_client({"mpi",
                  {mpiexec, "-n", "2", fs::read_symlink("/proc/self/exe"), "mpi-trial",
                   library_of(mpiexec, mpi)},
                  mpi},
                 diagnosis);
}

void check_python(const fs::path& python, Diagnosis& diagnosis)
{
    const fs::path script = Installation().client_trial();
    const Transcript listing = run_child({python, script});
    if (!listing.failure.empty()) {
        throw std::runtime_error(python.string() + " does not run: " + cause_of_failure(listing) +
                                 "; use Python 3.9 or later");
    }
    const std::vector<std::string> clients = listing.tagged(finding_tag);
    if (clients.empty()) {
        throw std::runtime_error(python.string() +
                                 " has none of NIXL, UCXX and mpi4py; install one, or try a job of "
                                 "your own under 'zipc run --summary'");
    }
    for (const std::string& client : clients) {
        if (client == "mpi4py") {
            check_mpi4py(python, diagnosis);
        } else {
            check_client({client, {python, script, client}, std::nullopt}, diagnosis);
        }
    }
}

}  // namespace zipc::tool
