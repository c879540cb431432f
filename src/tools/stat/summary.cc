#include "tools/stat/summary.h"

#include "base/job.h"
#include "tools/common/files.h"
#include "tools/common/units.h"

#include <fstream>
#include <iomanip>
#include <sstream>

namespace zipc::tool {

namespace fs = std::filesystem;

namespace {

// Reasons that differ only in their numbers, such as a peer's pid, have one cause.
void count_fallback(JobSummary& summary, const std::string& reason, std::set<std::string>& seen)
{
    const auto cause_of = [](std::string text) {
        const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
        text.erase(std::remove_if(text.begin(), text.end(), is_digit), text.end());
        return text;
    };
    const std::string cause = cause_of(reason);
    if (!seen.insert(cause).second) {
        return;
    }
    for (JobSummary::Fallback& known : summary.fallbacks) {
        if (cause_of(known.reason) == cause) {
            ++known.processes;
            return;
        }
    }
    summary.fallbacks.push_back({reason, 1});
}

void add_record(JobSummary& summary, std::istream&& record)
{
    bool is_final = false;
    std::set<std::string> seen;
    for (std::string kind, text; record >> kind;) {
        if (std::uint64_t value = 0; kind == "total" && record >> text >> value) {
            summary.counters.by_name[text] += value;
            if (text == "heap_unshared_bytes" && value != 0) {
                count_fallback(summary,
                               "the shared heap met a limit, and gave out ordinary memory; do as "
                               "its line on standard error says",
                               seen);
            }
        } else if (kind == "fallback" && std::getline(record >> std::ws, text)) {
            count_fallback(summary, text, seen);
        }
        is_final = kind == "final";
    }
    ++summary.processes;
    summary.unfinished += is_final ? 0 : 1;
}

void add_events(JobSummary& summary, std::istream&& events)
{
    for (std::string line; std::getline(events, line) && !line.empty();) {
        switch (job::Event{line[0]}) {
        case job::Event::loaded:
            summary.transports = line.substr(1);
            break;
        case job::Event::refused:
            summary.refusals.insert(line.substr(1));
            break;
        case job::Event::selected:
            summary.was_selected = true;
            break;
        }
    }
}

bool leaves_zipc_out(const std::string& transports)
{
    const bool is_negated = transports.rfind('^', 0) == 0;
    const std::string list = ',' + transports.substr(is_negated ? 1 : 0) + ',';
    const bool is_listed =
        list.find(",zipc,") != std::string::npos || list == ",all," || list == ",,";
    return is_listed == is_negated;
}

std::string as_processes(std::size_t count)
{
    return std::to_string(count) + (count == 1 ? " process" : " processes");
}

void write_table(std::ostream& text, const JobSummary& summary)
{
    const Readings& all = summary.counters;
    const auto row = [&text](const char* path, const std::string& amount, const char* meaning) {
        text << "  " << std::left << std::setw(9) << path << std::right << std::setw(10) << amount
             << "  " << meaning << '\n';
    };
    const auto size = [](std::uint64_t bytes) { return as_size(static_cast<double>(bytes)); };
    text << "zipc carried " << size(summary.carried_bytes()) << " for "
         << as_processes(summary.processes) << " on this host:\n";
    row("mapped", size(all["mapped_bytes"]), "copied straight to or from the peer's memory");
    row("kernel", size(all["kernel_bytes"]), "private memory, copied by the kernel");
    row("served", size(all["served_bytes"]), "private memory, copied with its owner's help");
    row("GPU", size(all["cuda_put_bytes"] + all["cuda_get_bytes"]), "GPU memory");
    row("messages", size(all["am_bytes"]), "copied through a ring in shared memory");
    row("atomics", std::to_string(all["atomics"]), "operations");
    if (all["refused_operations"] != 0) {
        row("refused", std::to_string(all["refused_operations"]), "operations; see UCX's log");
    }
    if (all["heap_peak_bytes"] == 0 &&
        all["kernel_bytes"] + all["served_bytes"] > summary.carried_bytes() / 2) {
        text << "  Most of it was private memory, which 'zipc run --shared-heap' may speed up.\n";
    }
}

}  // namespace

std::uint64_t JobSummary::carried_bytes() const
{
    return counters["put_bytes"] + counters["get_bytes"] + counters["cuda_put_bytes"] +
           counters["cuda_get_bytes"] + counters["am_bytes"];
}

std::string JobSummary::why_nothing_was_carried(bool had_mpi_settings) const
{
    const std::string for_mpi = had_mpi_settings
                                    ? "check that the MPI is built with UCX and set to use it"
                                    : "for MPI add --mpi openmpi or --mpi mpich";
    if (was_selected) {
        return "UCX had zipc, but sent nothing through it; start at least two processes on this "
               "host, and " +
               for_mpi;
    }
    if (!refusals.empty()) {
        return *refusals.begin();
    }
    if (!transports) {
        return "no process on this host loaded it through UCX; " + for_mpi +
               ", and if you set UCX_MODULES, add zipc";
    }
    if (leaves_zipc_out(*transports)) {
        return "UCX_TLS=" + *transports +
               " leaves it out; unset that, or use a list with zipc in it";
    }
    return "UCX loaded it, but no UCX worker opened it; " + for_mpi +
           ", and look for an error of UCX's, or for UCX_TLS in the program's own settings";
}

std::string as_text(const JobSummary& summary, bool had_mpi_settings)
{
    std::ostringstream text;
    const bool has_carried = summary.carried_bytes() + summary.counters["atomics"] != 0;
    const std::string cause = has_carried ? "" : summary.why_nothing_was_carried(had_mpi_settings);
    if (has_carried) {
        write_table(text, summary);
    } else {
        text << "zipc carried nothing: " << cause << '\n';
    }
    for (const auto& [reason, processes] : summary.fallbacks) {
        text << "  Fall-back in " << as_processes(processes) << ": " << reason << '\n';
    }
    for (const std::string& refusal : summary.refusals) {
        text << (refusal != cause ? "  Fall-back: " + refusal + '\n' : "");
    }
    if (summary.unfinished != 0) {
        text << "  The last 0.1 s may be missing for " << as_processes(summary.unfinished)
             << " that ended abruptly or had not ended.\n";
    }
    return text.str();
}

SummaryDirectory::SummaryDirectory()
{
    std::string path = temporary_name("zipc-summary");
    if (::mkdtemp(path.data()) == nullptr) {
        throw std::runtime_error("cannot create " + path + ": " + std::strerror(errno) +
                                 "; set TMPDIR to a writable directory");
    }
    path_ = path;
    const std::ofstream events(path_ / job::events_file);
}

SummaryDirectory::~SummaryDirectory()
{
    std::error_code ignored;
    fs::remove_all(path_, ignored);
}

Variable SummaryDirectory::variable() const
{
    return {job::summary_variable, path_};
}

JobSummary SummaryDirectory::read() const
{
    JobSummary summary;
    add_events(summary, std::ifstream(path_ / job::events_file));
    // A process that still runs replaces its file, which may then be listed twice.
    std::error_code removed_by_the_job;
    const fs::directory_iterator entries(path_, removed_by_the_job);
    for (const fs::path& file : std::set<fs::path>(begin(entries), end(entries))) {
        if (file.filename() != job::events_file && !file.has_extension()) {
            add_record(summary, std::ifstream(file));
        }
    }
    return summary;
}

}  // namespace zipc::tool
