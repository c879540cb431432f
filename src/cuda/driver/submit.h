#pragma once

#include "copy/batch.h"
#include "cuda/driver/driver.h"

namespace zipc::cuda {

// Three ways to queue a batch on a stream whose context is current. After a failure, some of its
// copies may be queued.

Outcome queue_one_by_one(const Batch& batch, CUstream stream);

// One by one on a driver before CUDA 12.8.
Outcome queue_together(const Batch& batch, CUstream stream);

// One block copies one piece, so it pays only for many small ones.
bool suits_the_kernel(const Batch& batch) noexcept;
Outcome queue_as_kernel(const Batch& batch, CUstream stream, CUfunction kernel);

// On a stream of its own, so that it waits for none of the application's work.
Outcome copy_and_wait(Copy copy);

}  // namespace zipc::cuda
