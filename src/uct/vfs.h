#pragma once

#include "uct/abi.h"

namespace zipc::uct {

// Shows the process's counters and fall-backs in the domain's directory of UCX's VFS.
void add_to_vfs(abi::Md* domain) noexcept;

}  // namespace zipc::uct
