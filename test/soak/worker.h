#pragma once

#include "shared_state.h"

namespace zipc::soak {

// The whole of a worker's process.
[[noreturn]] void run_worker(Incarnation self, const Options& options);

}  // namespace zipc::soak
