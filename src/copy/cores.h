#pragma once

#include <filesystem>
#include <optional>

namespace zipc {

// How many cores the calling thread may use: its affinity mask, capped by its cgroups' quotas.
// `root` stands for "/", so that tests can supply their own /proc and /sys.
unsigned allowed_cores(const std::filesystem::path& root = "/");

// How many threads on the whole host run or wait to run at this moment, the caller included.
std::optional<unsigned> runnable_threads(const std::filesystem::path& root = "/");

}  // namespace zipc
