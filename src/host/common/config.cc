#include "host/common/config.h"

namespace zipc::host {
namespace {

// In the order of CopyLoop, then "auto".
std::array<const char*, all_copy_loops.size() + 2> copy_loop_names{
    "portable", "prefetch", "avx2", "avx512", "neon", "auto", nullptr};

// In the order of CoreDistance, then "auto".
std::array<const char*, core_distance_names.size() + 2> distance_choices{"near", "medium", "far",
                                                                         "auto", nullptr};

constexpr std::size_t default_split_threshold = 1 * MiB;

}  // namespace

ucs_config_field_t* Config::fields()
{
    static std::array<ucs_config_field_t, 10> table{{
        uct::CommonConfig::as_field(),
        {"COPY_LOOP", "auto",
         "The loop for copies from BULK_THRESH up: memcpy, AVX2 with prefetching, or streaming\n"
         "stores with AVX2, AVX-512 or NEON. \"auto\" chooses by the processor.",
         offsetof(Config, copy_loop), UCS_CONFIG_TYPE_ENUM(copy_loop_names.data())},
        {"BULK_THRESH", "auto",
         "The size from which a copy, or a run of them, uses COPY_LOOP. \"auto\" is a third of\n"
         "the last-level cache, and at most 12m.",
         offsetof(Config, bulk_threshold), uct::size_parser()},
        {"HELPERS", "auto",
         "Threads that take parts of large copies; 0 turns splitting off. \"auto\" uses only idle\n"
         "cores. No value exceeds what the affinity mask and the cgroup allow.",
         offsetof(Config, helpers), uct::count_parser()},
        {"SPLIT_THRESH", "auto", "The size from which helpers share a copy. \"auto\" is 1m.",
         offsetof(Config, split_threshold), uct::size_parser()},
        {"BATCH", "y",
         "Collect zero-copy transfers until the next progress, flush or fence, for fewer system\n"
         "calls and more cores. The first one after a progress or flush goes at once.",
         offsetof(Config, batch), UCS_CONFIG_TYPE_BOOL},
        {"OWNER_PARTS", "y",
         "Let a process that is spinning in progress copy parts of peers' large transfers to and\n"
         "from its memory. Either side can turn it off.",
         offsetof(Config, owner_parts), UCS_CONFIG_TYPE_BOOL},
        {"HUGETLB_MODE", "try",
         "Take allocations of at least half a huge page from the pool of huge pages. With \"y\"\n"
         "they fail if it is empty.",
         offsetof(Config, hugetlb_mode), UCS_CONFIG_TYPE_TERNARY},
        {"CORE_DISTANCE", "auto",
         "How far peers' cores are, which decides how bytes are copied to them. \"auto\" measures "
         "it\n"
         "for each connection, as it runs.",
         offsetof(Config, distance), UCS_CONFIG_TYPE_ENUM(distance_choices.data())},
        {},
    }};
    return table.data();
}

Result<Settings> Config::settings() const
{
    CopySettings copy;
    copy.bulk_loop = copy_loop < all_copy_loops.size() ? CopyLoop{copy_loop} : fastest_copy_loop();
    if (copy_function(copy.bulk_loop) == nullptr) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "this processor cannot run UCX_ZIPC_COPY_LOOP=%s; use 'auto'",
                       copy_loop_names[copy_loop]);
    }
    copy.bulk_threshold = uct::or_automatic(bulk_threshold, default_bulk_threshold());
    copy.split_threshold =
        helpers == 0 ? SIZE_MAX : uct::or_automatic(split_threshold, default_split_threshold);
    if (helpers != UCS_MEMUNITS_AUTO) {
        copy.helpers = std::min<std::size_t>(helpers, SplitJob::max_workers - 1);
    }
    return Settings{copy, batch != 0, owner_parts != 0,
                    hugetlb_mode == UCS_NO    ? HugePages::never
                    : hugetlb_mode == UCS_YES ? HugePages::required
                                              : HugePages::if_available,
                    distance < core_distance_names.size()
                        ? std::optional(static_cast<CoreDistance>(distance))
                        : std::nullopt};
}

}  // namespace zipc::host
