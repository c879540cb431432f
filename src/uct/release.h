#pragma once

#include "base/result.h"
#include "uct/releases.h"

namespace zipc::uct {

// Fails unless the UCX in this process has a private ABI that the module was built for. All
// releases share one soname, so the dynamic linker cannot tell.
Outcome check_loaded_release();

// Once that check has passed: the release whose layouts the UCX in this process has.
Release loaded_release() noexcept;

}  // namespace zipc::uct
