#pragma once

#include <string>

namespace zipc::tool {

// One of two ranks that swap a message of 1 MiB through that MPI library, and check it. It prints a
// finding if the bytes are right, and throws std::runtime_error otherwise.
void conduct_mpi_trial(const std::string& libmpi);

}  // namespace zipc::tool
