#pragma once

#include "support/observe.h"

// Stock programs, run through the launcher. 'make check' supplies the variables that name them.

namespace zipc::test {

struct Output {
    [[nodiscard]] bool has(const std::string& part) const
    {
        return text.find(part) != std::string::npos;
    }

    int exit_code;
    std::string text;
};

// Runs a script in the directory, in an environment that zipc has not prepared.
Output run_shell(const std::filesystem::path& directory, const std::string& script);

// Runs ucx_perftest's server and client, which must both pass, and sums their counters. With no
// transports, UCX_TLS is unset.
CounterValues run_perftest(const std::filesystem::path& directory, const std::string& transports,
                           const std::string& options);

}  // namespace zipc::test
