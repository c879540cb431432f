#pragma once

#include <string>

// All that the command writes as JSON. Users' scripts read these keys: add to them, but
// never rename one.

namespace zipc::tool {

struct Comparison;
struct Diagnosis;
struct Snapshot;

std::string as_json(const Comparison& comparison);
std::string as_json(const Diagnosis& diagnosis);
std::string as_json(const Snapshot& snapshot);  // On one line.

}  // namespace zipc::tool
