#include "uct/common_config.h"

#include "base/sizes.h"

#include <algorithm>
#include <cmath>

namespace zipc::uct {
namespace {

ucs_config_parser_t amount_parser(const char* syntax)
{
    ucs_config_parser_t parser = UCS_CONFIG_TYPE_MEMUNITS;
    parser.read = [](const char* text, void* value, const void* argument) {
        if (const std::optional<std::size_t> size = parse_size(text)) {
            *static_cast<std::size_t*>(value) = *size;
            return 1;
        }
        return ::strcasecmp(text, "auto") == 0 ? ucs_config_sscanf_memunits("auto", value, argument)
                                               : 0;
    };
    parser.arg = syntax;
    return parser;
}

}  // namespace

ucs_config_parser_t size_parser()
{
    return amount_parser(R"(size: <number>[b|kb|mb|gb], "inf", or "auto")");
}

ucs_config_parser_t count_parser()
{
    return amount_parser(R"(count: <number>[k], "inf", or "auto")");
}

ucs_config_field_t CommonConfig::as_field()
{
    static std::array<ucs_config_field_t, 8> table{{
        {"CACHE", "y", "Keep peers' memory mapped between operations.",
         offsetof(CommonConfig, cache), UCS_CONFIG_TYPE_BOOL},
        {"CACHE_MAX_REGIONS", "auto",
         "The most peer allocations that stay mapped while not in use. \"auto\" is 16384\n"
         "for host memory, and 65536 for GPU memory.",
         offsetof(CommonConfig, cache_max_regions), count_parser()},
        {"CACHE_MAX_SIZE", "auto",
         "The most bytes of peers' memory that stay mapped while not in use. \"auto\" is 512g\n"
         "for host memory, and \"inf\" for GPU memory.",
         offsetof(CommonConfig, cache_max_size), size_parser()},
        {"DIR", "",
         "A directory for zipc's sockets, for containers that share no network namespace.\n"
         "If empty, the sockets are abstract and leave no file.",
         offsetof(CommonConfig, directory), UCS_CONFIG_TYPE_STRING},
        {"TIMEOUT", "10s", "How long to wait for a peer to answer while connecting.",
         offsetof(CommonConfig, timeout_seconds), UCS_CONFIG_TYPE_TIME},
        {"REPORT", "",
         "A file that receives zipc's counters as JSON when the last domain closes or the\n"
         "process exits. %p stands for the pid, and %h for the host name.",
         offsetof(CommonConfig, report), UCS_CONFIG_TYPE_STRING},
        {"SET_PTRACER", "y",
         "Under Yama, let this user's other processes trace this one, as UCX's cma does. The\n"
         "kernel path needs that.",
         offsetof(CommonConfig, set_ptracer), UCS_CONFIG_TYPE_BOOL},
        {},
    }};
    // UCX reads a sub-table under its name too. With none, UCX_DIR would count as ours.
    return {"ZIPC_", "", nullptr, 0, UCS_CONFIG_TYPE_TABLE(table.data())};
}

CacheLimits CommonConfig::cache_limits(CacheLimits automatic) const
{
    if (cache == 0) {
        return {};
    }
    return {or_automatic(cache_max_regions, automatic.entries),
            or_automatic(cache_max_size, automatic.bytes)};
}

Result<ProcessSettings> CommonConfig::process_settings() const
{
    constexpr double longest_poll = 24 * 24 * 60 * 60;
    if (!(timeout_seconds >= 1e-3)) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "UCX_ZIPC_TIMEOUT is out of range; give a time of 1ms or more, or inf");
    }
    return ProcessSettings{
        directory, report,
        RpcClient::Timeout(std::lround(std::min(timeout_seconds, longest_poll) * 1000)),
        set_ptracer != 0};
}

}  // namespace zipc::uct
