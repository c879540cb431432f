#pragma once

#include "board.h"

namespace zipc::soak {

// The whole of a worker's process.
[[noreturn]] void live(Life self, const Options& options);

}  // namespace zipc::soak
