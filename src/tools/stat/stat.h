#pragma once

#include "tools/stat/watched_job.h"

namespace zipc::tool {

// With an earlier snapshot, it has the rates since then too.
std::string as_text(const Snapshot& snapshot, const std::optional<Snapshot>& earlier);

}  // namespace zipc::tool
