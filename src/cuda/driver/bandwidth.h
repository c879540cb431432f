#pragma once

namespace zipc::cuda {

// Bytes a second, one way, between two of this host's GPUs. It is worked out from the nominal speed
// of the first GPU's links, and is no measurement.
double estimate_bandwidth_between_gpus();

}  // namespace zipc::cuda
