#pragma once

#include "support/observe.h"

#include <dlfcn.h>

#include <stdexcept>

namespace zipc::test {

// Adds a transport of test/stand_in to this process's UCX: "nic" or "xpmem". Call it first.
inline void load_stand_in(const char* name)
{
    set_variable("STAND_IN", name);
    const char* module = std::getenv("STAND_IN_MODULE");
    if (module == nullptr || ::dlopen(module, RTLD_NOW) == nullptr) {
        throw std::runtime_error("the stand-in transports are not built; run 'make check'");
    }
}

}  // namespace zipc::test
