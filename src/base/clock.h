#pragma once

#include <chrono>

namespace zipc {

using Clock = std::chrono::steady_clock;

}  // namespace zipc
