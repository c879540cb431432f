#pragma once

#include "base/bytes.h"

#include <cstdint>
#include <optional>

namespace zipc::heap {

struct Settings {
    // A bad value gets a line on standard error, and its default.
    static Settings from_environment() noexcept;

    std::size_t min_size = SIZE_MAX;  // ZIPC_HEAP_MIN_SIZE
    std::size_t max_prefault = 0;     // ZIPC_HEAP_PREFAULT
    bool has_strict_accounting = false;
};

// Writes one line to standard error. UCX's log is not at hand, and may never be.
[[gnu::format(printf, 1, 2)]] void complain(const char* format, ...) noexcept;

}  // namespace zipc::heap
