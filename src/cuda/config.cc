#include "cuda/config.h"

namespace zipc::cuda {

ucs_config_field_t* Config::fields()
{
    static std::array<ucs_config_field_t, 7> table{{
        uct::CommonConfig::as_field(),
        {"BATCH", "n",
         "Collect copies until the next progress, flush or fence, and give them to the driver\n"
         "together.",
         offsetof(Config, batch), UCS_CONFIG_TYPE_BOOL},
        {"KERNEL", "n", "With BATCH, copy batches of many small pieces with a kernel.",
         offsetof(Config, kernel), UCS_CONFIG_TYPE_BOOL},
        {"SPLIT", "n", "Cut large copies into parts, on several streams.", offsetof(Config, split),
         UCS_CONFIG_TYPE_BOOL},
        {"SPLIT_THRESH", "auto", "The size from which SPLIT cuts a copy. \"auto\" is 8m.",
         offsetof(Config, split_threshold), uct::size_parser()},
        {"STREAMS", "auto",
         "Streams for each worker and GPU, rounded up to a power of two. \"auto\" is 8.",
         offsetof(Config, streams), uct::count_parser()},
        {},
    }};
    return table.data();
}

Result<Settings> Config::settings() const
{
    constexpr std::size_t max_streams = 128;
    const std::size_t stream_count = uct::or_automatic(streams, 8);
    if (stream_count == 0 || stream_count > max_streams) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "UCX_ZIPC_CUDA_STREAMS is out of range; give a number from 1 to %zu",
                       max_streams);
    }
    return Settings{common.cache_limits().entries != 0, batch != 0, batch != 0 && kernel != 0,
                    split != 0 ? uct::or_automatic(split_threshold, 8 * MiB) : SIZE_MAX,
                    static_cast<std::uint32_t>(stream_count)};
}

}  // namespace zipc::cuda
