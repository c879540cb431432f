#pragma once

#include <ucs/config/types.h>

#include <string>
#include <vector>

namespace zipc {

// Logs why some bytes take a slower route, and keeps the reason for whoever watches the process.
[[gnu::cold]] void note_fallback(const std::string& reason,
                                 ucs_log_level_t level = UCS_LOG_LEVEL_WARN,
                                 const char* file = __builtin_FILE(),
                                 unsigned line = __builtin_LINE());

// The latest reasons, oldest first, each once and on one line.
std::vector<std::string> fallbacks();

}  // namespace zipc
