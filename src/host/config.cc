#include "host/config.h"

#include <ucs/sys/string.h>

#include <cmath>
#include <cstring>

namespace zipc::host {
namespace {

// In the order of CopyLoop, then "auto".
std::array<const char*, all_copy_loops.size() + 2> copy_loop_names{"portable", "prefetch", "avx2",
                                                                   "avx512",   "auto",     nullptr};

constexpr std::size_t default_max_regions = 4096;
constexpr std::size_t default_max_size = std::size_t{512} << 30U;
constexpr std::size_t default_split_threshold = 1 * MiB;

// UCX's own parser for sizes, less its habit of wrapping negative numbers around. Counts go through
// it too, since the one for plain numbers would read "4k" as 4.
ucs_config_parser_t amount(const char* syntax)
{
    ucs_config_parser_t parser = UCS_CONFIG_TYPE_MEMUNITS;
    parser.read = [](const char* text, void* value, const void* argument) {
        return std::strchr(text, '-') == nullptr ? ucs_config_sscanf_memunits(text, value, argument)
                                                 : 0;
    };
    parser.arg = syntax;
    return parser;
}

constexpr const char* count_syntax = R"(count: <number>[k], "inf", or "auto")";
constexpr const char* size_syntax = R"(size: <whole number>[b|kb|mb|gb], "inf", or "auto")";

std::size_t or_automatic(std::size_t value, std::size_t automatic)
{
    return value == UCS_MEMUNITS_AUTO ? automatic : value;
}

Result<CopySettings> copy_settings(const Config& config)
{
    CopySettings copy;
    copy.bulk_loop =
        config.copy_loop < all_copy_loops.size() ? CopyLoop{config.copy_loop} : fastest_copy_loop();
    if (copy_function(copy.bulk_loop) == nullptr) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "this processor cannot run UCX_ZIPC_COPY_LOOP=%s; use 'auto'",
                       copy_loop_names[config.copy_loop]);
    }
    copy.bulk_threshold = or_automatic(config.bulk_threshold, default_bulk_threshold());
    copy.split_threshold = config.helpers == 0
                               ? SIZE_MAX
                               : or_automatic(config.split_threshold, default_split_threshold);
    if (config.helpers != UCS_MEMUNITS_AUTO) {
        copy.helpers = std::min<std::size_t>(config.helpers, SplitJob::max_workers - 1);
    }
    return copy;
}

}  // namespace

ucs_config_field_t* Config::fields()
{
    static std::array<ucs_config_field_t, 11> table{{
        {"CACHE", "y", "Keep peers' memory mapped between operations.", offsetof(Config, cache),
         UCS_CONFIG_TYPE_BOOL},
        {"CACHE_MAX_REGIONS", "auto",
         "The most peer allocations that stay mapped while not in use. \"auto\" is 4096.",
         offsetof(Config, cache_max_regions), amount(count_syntax)},
        {"CACHE_MAX_SIZE", "auto",
         "The most bytes of peers' memory that stay mapped while not in use. \"auto\" is 512g.",
         offsetof(Config, cache_max_size), amount(size_syntax)},
        {"COPY_LOOP", "auto",
         "The loop for copies from BULK_THRESH up: memcpy, AVX2 with prefetching, or streaming\n"
         "stores with AVX2 or AVX-512. \"auto\" chooses by the processor.",
         offsetof(Config, copy_loop), UCS_CONFIG_TYPE_ENUM(copy_loop_names.data())},
        {"BULK_THRESH", "auto",
         "The size from which copies use COPY_LOOP. \"auto\" is a third of the last-level cache,\n"
         "and at most 12m.",
         offsetof(Config, bulk_threshold), amount(size_syntax)},
        {"HELPERS", "auto",
         "Threads that take parts of large copies; 0 turns splitting off. \"auto\" uses only idle\n"
         "cores. No value exceeds what the affinity mask and the cgroup allow.",
         offsetof(Config, helpers), amount(count_syntax)},
        {"SPLIT_THRESH", "auto", "The size from which helpers share a copy. \"auto\" is 1m.",
         offsetof(Config, split_threshold), amount(size_syntax)},
        {"DIR", "",
         "A directory for zipc's sockets, for containers that share no network namespace.\n"
         "If empty, the sockets are abstract and leave no file.",
         offsetof(Config, directory), UCS_CONFIG_TYPE_STRING},
        {"TIMEOUT", "10s", "How long to wait for a peer to answer while connecting.",
         offsetof(Config, timeout_seconds), UCS_CONFIG_TYPE_TIME},
        {"REPORT", "",
         "A file that receives zipc's counters as JSON when the last domain closes or the\n"
         "process exits. %p stands for the pid, and %h for the host name.",
         offsetof(Config, report), UCS_CONFIG_TYPE_STRING},
        {},
    }};
    return table.data();
}

Result<Settings> Config::settings() const
{
    constexpr double one_day = 24 * 60 * 60;
    if (!(timeout_seconds >= 1e-3 && timeout_seconds <= one_day)) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "UCX_ZIPC_TIMEOUT is out of range; give a time from 1ms to 86400s");
    }
    const auto copy = copy_settings(*this);
    if (!copy) {
        return copy.error();
    }
    const CacheLimits limits{or_automatic(cache_max_regions, default_max_regions),
                             or_automatic(cache_max_size, default_max_size)};
    return Settings{{directory, report, Link::Timeout(std::lround(timeout_seconds * 1000))},
                    cache != 0 ? limits : CacheLimits{},
                    *copy};
}

}  // namespace zipc::host
