#pragma once

#include "copy/copier.h"
#include "rcache/cache.h"
#include "uct/abi.h"
#include "window/node.h"

namespace zipc::host {

struct Settings {
    NodeSettings node;
    CacheLimits cache;
    CopySettings copy;
};

// The UCX_ZIPC_* variables, as UCX's parser fills them in.
struct Config {
    static ucs_config_field_t* fields();

    // Resolves "auto", and refuses by name what the parser let through.
    [[nodiscard]] Result<Settings> settings() const;

    int cache;
    std::size_t cache_max_regions;
    std::size_t cache_max_size;
    unsigned copy_loop;
    std::size_t bulk_threshold;
    std::size_t helpers;
    std::size_t split_threshold;
    char* directory;
    double timeout_seconds;
    char* report;
};

}  // namespace zipc::host
