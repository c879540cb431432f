#pragma once

#include "loader/found_library.h"
#include "uct/releases.h"

// Marks what the loader exports. All else is hidden.
#define ZIPC_LOADER_EXPORT extern "C" [[gnu::visibility("default")]]

namespace zipc::loader {

// Loads the module for that UCX, unless that has been done. If it cannot, it says why, once.
void load_module(const FoundLibrary& libuct, uct::Release release) noexcept;

[[nodiscard]] bool has_module(uct::Release release) noexcept;

}  // namespace zipc::loader
