#pragma once

#include "copy/copier.h"
#include "uct/common_config.h"

namespace zipc::host {

enum class HugePages { never, if_available, required };

struct Settings {
    CopySettings copy;
    bool batch = false;
    bool owner_parts = false;
    HugePages huge_pages = HugePages::never;
};

// The UCX_ZIPC_* variables, as UCX's parser fills them in.
struct Config {
    static constexpr CacheLimits automatic_cache_limits{16384, std::size_t{512} << 30U};

    static ucs_config_field_t* fields();

    // Resolves "auto", and refuses by name what the parser let through.
    [[nodiscard]] Result<Settings> settings() const;

    uct::CommonConfig common;
    unsigned copy_loop;
    std::size_t bulk_threshold;
    std::size_t helpers;
    std::size_t split_threshold;
    int batch;
    int owner_parts;
    ucs_ternary_auto_value_t hugetlb_mode;
};

}  // namespace zipc::host
