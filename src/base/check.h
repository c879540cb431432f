#pragma once

#include "base/log.h"

#include <cstdlib>

// Checks an invariant in a build with --enable-assertions. Other builds never abort. Nothing that a
// peer or the application can get wrong is asserted.
#define ZIPC_ASSERT(condition)                                                 \
    do {                                                                       \
        if (ZIPC_ASSERTIONS != 0 && !(condition)) {                            \
            ::zipc::log(UCS_LOG_LEVEL_FATAL, "assertion failed: " #condition); \
            std::abort();                                                      \
        }                                                                      \
    } while (false)
