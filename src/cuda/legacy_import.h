#pragma once

#include "cuda/context.h"
#include "cuda/import.h"

namespace zipc::cuda {

// Opens a peer's cudaMalloc memory. The context must be current.
Imported import_legacy(const CUipcMemHandle& handle, const std::shared_ptr<Context>& context,
                       Reaper& reaper, std::chrono::milliseconds patience);

}  // namespace zipc::cuda
