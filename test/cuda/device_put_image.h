#pragma once

#include "base/bytes.h"

namespace zipc::test {

// device_put.cu, as a fat binary. It is empty if there was no nvcc, or UCX is older than 1.22.
ConstBytes device_put_image() noexcept;

}  // namespace zipc::test
