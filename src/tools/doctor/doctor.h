#pragma once

#include "tools/common/found_ucx.h"
#include "tools/doctor/diagnosis.h"

namespace zipc::tool {

// `setup` names an mpiexec, a Python or its environment, or else a UCX as FoundUcx::find takes it.
Diagnosis diagnose(const std::string& setup);
std::string as_text(const Diagnosis& diagnosis);

// Its parts.
void check_paths(const FoundUcx& ucx, const Installation& installation, Diagnosis& diagnosis);
void check_mpi(const std::filesystem::path& mpiexec, Diagnosis& diagnosis);
void check_python(const std::filesystem::path& python, Diagnosis& diagnosis);
void check_surroundings(Diagnosis& diagnosis);
void check_gpus(const std::optional<FoundUcx>& working_ucx, Diagnosis& diagnosis);

// The child's side of check_gpus.
void inspect_gpus();

}  // namespace zipc::tool
