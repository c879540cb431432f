#pragma once

#include "base/result.h"

namespace zipc::uct {

// Whether the UCX in this process is the release that the module was built for. The soname is the
// same in every release, but the private ABI is not.
Outcome check_loaded_release();

}  // namespace zipc::uct
