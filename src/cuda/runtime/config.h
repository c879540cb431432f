#pragma once

#include "uct/common_config.h"

namespace zipc::cuda {

struct Settings {
    bool caches;
    bool batches;
    bool uses_kernel;
    bool defers_closes;
    bool reaches_own_process;
    std::size_t split_threshold;  // SIZE_MAX if splitting is off.
    std::uint32_t streams;
    std::optional<double> bytes_per_second;  // Empty if it is to be estimated.
};

// The UCX_ZIPC_CUDA_* variables, as UCX's parser fills them in.
struct Config {
    // A mapping of GPU memory costs only addresses while its owner keeps the memory, and none of
    // the kernel's limited mappings. A host's GPUs may hold terabytes, in many thousands of
    // segments.
    static constexpr CacheLimits automatic_cache_limits{65536, SIZE_MAX};

    static ucs_config_field_t* fields();

    // Resolves "auto", and refuses by name what the parser let through.
    [[nodiscard]] Result<Settings> settings() const;

    uct::CommonConfig common;
    int batch;
    int kernel;
    int split;
    std::size_t split_threshold;
    std::size_t streams;
    int defer_close;
    int same_process;
    double bandwidth;
};

}  // namespace zipc::cuda
