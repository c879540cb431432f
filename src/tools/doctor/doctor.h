#pragma once

#include "tools/common/found_ucx.h"
#include "tools/doctor/diagnosis.h"

namespace zipc::tool {

// `wanted_ucx` is as FoundUcx::find takes it.
Diagnosis diagnose(const std::string& wanted_ucx);
std::string as_text(const Diagnosis& diagnosis);

// Its parts.
void check_paths(const FoundUcx& ucx, const Installation& installation, Diagnosis& diagnosis);
void check_surroundings(Diagnosis& diagnosis);
void check_gpus(const std::optional<FoundUcx>& working_ucx, Diagnosis& diagnosis);

// The child's side of check_gpus.
void inspect_gpus();

}  // namespace zipc::tool
