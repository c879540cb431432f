#pragma once

#include "tools/common/environment.h"

#include <optional>
#include <string_view>

namespace zipc::tool {

enum class Mpi { openmpi, mpich };

// In any letter case.
std::optional<Mpi> mpi_named(std::string_view name);

// What makes that MPI use UCX between processes of one host. The user's own values are kept.
std::vector<Variable> mpi_environment(Mpi mpi);

}  // namespace zipc::tool
