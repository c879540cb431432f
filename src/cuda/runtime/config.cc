#include "cuda/runtime/config.h"

#include "base/log.h"
#include "cuda/driver/gather_image.h"

#include <cmath>

namespace zipc::cuda {

ucs_config_field_t* Config::fields()
{
    static std::array<ucs_config_field_t, 10> table{{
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
        {"DEFER_CLOSE", "n",
         "Close mappings of peers' memory only when the application calls\n"
         "zipc_cuda_close_deferred() or closes UCX. Closing one may synchronise the device.",
         offsetof(Config, defer_close), UCS_CONFIG_TYPE_BOOL},
        {"SAME_PROCESS", "n",
         "Also carry GPU memory between workers of one process. UCP then takes 512 MiB of GPU\n"
         "memory for each context that sends messages between host and GPU memory.",
         offsetof(Config, same_process), UCS_CONFIG_TYPE_BOOL},
        {"BW", "auto",
         "The bandwidth between this host's GPUs, by which UCP weighs zipc_cuda against the\n"
         "network. \"auto\" follows the first GPU's NVLinks, or else its PCIe link.",
         offsetof(Config, bandwidth), UCS_CONFIG_TYPE_BW},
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
    constexpr double automatic = -2;  // UCX's name for it differs between releases.
    const bool is_automatic = bandwidth == automatic;
    if (!is_automatic && !(bandwidth >= 1 && std::isfinite(bandwidth))) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "UCX_ZIPC_CUDA_BW is out of range; give a bandwidth such as 25GBps");
    }
    const bool wants_kernel = batch != 0 && kernel != 0;
    const bool has_kernel = gather_image().size != 0;
    if (wants_kernel && !has_kernel) {
        log(UCS_LOG_LEVEL_WARN,
            "UCX_ZIPC_CUDA_KERNEL has no effect, since zipc was built without nvcc; unset it, or "
            "build zipc with nvcc");
    }
    return Settings{common.cache_limits(automatic_cache_limits).entries != 0,
                    batch != 0,
                    wants_kernel && has_kernel,
                    defer_close != 0,
                    same_process != 0,
                    split != 0 ? uct::or_automatic(split_threshold, 8 * MiB) : SIZE_MAX,
                    static_cast<std::uint32_t>(stream_count),
                    is_automatic ? std::nullopt : std::optional(bandwidth)};
}

}  // namespace zipc::cuda
