#pragma once

#include "copy/copier.h"
#include "uct/common_config.h"

namespace zipc::host {

// The UCX_ZIPC_* variables, as UCX's parser fills them in.
struct Config {
    static ucs_config_field_t* fields();

    // Resolves "auto", and refuses by name what the parser let through.
    [[nodiscard]] Result<CopySettings> settings() const;

    uct::CommonConfig common;
    unsigned copy_loop;
    std::size_t bulk_threshold;
    std::size_t helpers;
    std::size_t split_threshold;
};

}  // namespace zipc::host
