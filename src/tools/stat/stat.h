#pragma once

#include "tools/stat/watched_job.h"

namespace zipc::tool {

// With an earlier snapshot, it has the rates since then too.
std::string as_text(const Snapshot& snapshot, const std::optional<Snapshot>& earlier);

struct ListedProcess {
    std::string program;
    Snapshot snapshot;
};

// One row for each.
std::string as_text(const std::vector<ListedProcess>& processes);

}  // namespace zipc::tool
