#pragma once

#include "uct/common_config.h"

namespace zipc::cuda {

struct Settings {
    bool caches;
    bool batches;
    bool uses_kernel;
    std::size_t split_threshold;  // SIZE_MAX if splitting is off.
    std::uint32_t streams;
};

// The UCX_ZIPC_CUDA_* variables, as UCX's parser fills them in.
struct Config {
    static ucs_config_field_t* fields();

    // Resolves "auto", and refuses by name what the parser let through.
    [[nodiscard]] Result<Settings> settings() const;

    uct::CommonConfig common;
    int batch;
    int kernel;
    int split;
    std::size_t split_threshold;
    std::size_t streams;
};

}  // namespace zipc::cuda
