#pragma once

#include "tools/common/environment.h"

namespace zipc::tool {

// Puts the shared heap into LD_PRELOAD, whether that is among the variables or only in the
// environment, and has UCP use it for blocking sends.
void preload_shared_heap(std::vector<Variable>& variables, const Installation& installation);

// Why the program, which is sought on the PATH, cannot take a preloaded library, and the remedy.
// Empty if it can, or is no program.
std::string obstacle_to_preloading(const std::string& program);

}  // namespace zipc::tool
