#pragma once

#include "tools/common/environment.h"
#include "tools/common/readings.h"

#include <set>

namespace zipc::tool {

// What zipc did in all of a job's processes on this host.
struct JobSummary {
    struct Fallback {
        std::string reason;
        std::size_t processes;
    };

    [[nodiscard]] std::uint64_t carried_bytes() const;

    // The cause, then "; ", then the remedy, which is another if the job has had --mpi already.
    [[nodiscard]] std::string why_nothing_was_carried(bool had_mpi_settings) const;

    std::size_t processes = 0;   // That opened zipc.
    std::size_t unfinished = 0;  // Those of them that were killed, or are still running.
    Readings counters;
    std::vector<Fallback> fallbacks;
    std::set<std::string> refusals;         // Why a UCX went without the module.
    std::optional<std::string> transports;  // UCX_TLS, if some process loaded the module.
    bool was_selected = false;
};

std::string as_text(const JobSummary& summary, bool had_mpi_settings);

// A temporary directory, in which a job's processes leave their records.
class SummaryDirectory {
public:
    SummaryDirectory();
    SummaryDirectory(const SummaryDirectory&) = delete;
    SummaryDirectory& operator=(const SummaryDirectory&) = delete;
    ~SummaryDirectory();

    // For the job's environment.
    [[nodiscard]] Variable variable() const;
    [[nodiscard]] JobSummary read() const;

private:
    std::filesystem::path path_;
};

}  // namespace zipc::tool
