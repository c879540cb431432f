#pragma once

#include <string>
#include <vector>

namespace zipc::test {

// From now on, UCX's warnings and errors in this process are collected instead of printed.
void collect_logs();

// The lines since the last call.
std::vector<std::string> take_logs();

}  // namespace zipc::test
