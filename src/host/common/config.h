#pragma once

#include "copy/copier.h"
#include "uct/common_config.h"

namespace zipc::host {

enum class HugePages { never, if_available, required };

// Near cores share a last-level cache, and far ones are on different dies or sockets.
enum class CoreDistance : std::uint8_t { near, medium, far };
inline constexpr std::array<const char*, 3> core_distance_names{"near", "medium", "far"};

struct Settings {
    CopySettings copy;
    bool batch = false;
    bool owner_parts = false;
    HugePages huge_pages = HugePages::never;
    std::optional<CoreDistance> distance;  // Of every peer. Otherwise each is measured.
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
    unsigned distance;
};

}  // namespace zipc::host
