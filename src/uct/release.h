#pragma once

#include "base/result.h"
#include "uct/releases.h"

namespace zipc::uct {

// Fails unless the UCX in this process has a private ABI that the module was built for. All
// releases share one soname, so the dynamic linker cannot tell.
Outcome check_loaded_release();

// Once that check has passed: the release whose layouts the UCX in this process has.
Release loaded_release() noexcept;

// Whether it has mem_elem_release. That came with 1.23, and then to the branch of 1.22 after its
// release, so two builds that both call themselves 1.22.0 can differ.
bool ucx_releases_device_elements() noexcept;

}  // namespace zipc::uct
