#pragma once

#include "rcache/cache.h"
#include "uct/abi.h"
#include "window/local_process.h"

#include <ucs/sys/string.h>

namespace zipc::uct {

// The variables that both transports read, as UCX's parser fills them in.
struct CommonConfig {
    // Embeds them at the start of a domain's settings.
    static ucs_config_field_t as_field();

    [[nodiscard]] CacheLimits cache_limits(CacheLimits automatic) const;
    [[nodiscard]] Result<ProcessSettings> process_settings() const;

    int cache;
    std::size_t cache_max_regions;
    std::size_t cache_max_size;
    char* directory;
    double timeout_seconds;
    char* report;
    int set_ptracer;
};

// UCX's own parser for sizes, less its habit of wrapping negative numbers around. Counts go through
// it too, since the one for plain numbers would read "4k" as 4.
ucs_config_parser_t size_parser();
ucs_config_parser_t count_parser();

inline std::size_t or_automatic(std::size_t value, std::size_t automatic)
{
    return value == UCS_MEMUNITS_AUTO ? automatic : value;
}

}  // namespace zipc::uct
