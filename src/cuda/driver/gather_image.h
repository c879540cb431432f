#pragma once

#include "base/bytes.h"

namespace zipc::cuda {

// gather.cu, as the fat binary that the driver loads. The build generates the definition. It is
// empty if there was no nvcc.
ConstBytes gather_image() noexcept;

}  // namespace zipc::cuda
