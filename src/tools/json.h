#pragma once

#include "tools/readings.h"

// All that the command reads and writes as JSON. Users' scripts read these keys: add to them, but
// never rename one.

namespace zipc::tool {

struct Comparison;
struct Diagnosis;
struct Snapshot;

// What UCX_ZIPC_REPORT receives.
Readings parse_report(const std::string& text);

std::string as_json(const Comparison& comparison);
std::string as_json(const Diagnosis& diagnosis);
std::string as_json(const Snapshot& snapshot);  // On one line.

}  // namespace zipc::tool
