#pragma once

#include <linux/seccomp.h>

#include <functional>
#include <vector>

namespace zipc::test {

// Gives the errno with which the call is to fail, or 0. It must not allocate.
using Judge = std::function<int(const seccomp_data&)>;

// From now on the judge sees these system calls of this thread, and of those that it starts, before
// they run. End the process with leave(), for a leak checker would wait for the judge.
void interpose(const std::vector<long>& calls, Judge judge);

// Whether a process_vm call only tests that the kernel path is open, as the first use of it does.
bool is_probe(const seccomp_data& call);

}  // namespace zipc::test
