#pragma once

#include "tools/common/environment.h"

#include <chrono>

namespace zipc::tool {

// How a program ended, and what it wrote to both of its streams.
struct Transcript {
    // The lines that start with the tag, without it.
    [[nodiscard]] std::vector<std::string> tagged(const std::string& tag) const;

    // The first line in which zipc, or else anything, complained.
    [[nodiscard]] std::string complaint() const;

    std::vector<std::string> lines;
    std::string failure;  // Empty if it exited with 0.
};

// Marks what a child of ours has found, among the lines that UCX and drivers write.
inline const std::string finding_tag = "= ";

// Runs a program with these variables added, and kills it at the deadline.
Transcript run_child(const std::vector<std::string>& words,
                     const std::vector<Variable>& variables = {},
                     std::chrono::seconds deadline = std::chrono::seconds(60));

// Runs one of this program's hidden commands: what loads UCX or a driver may crash, hang or print.
Transcript run_self(std::vector<std::string> words, const std::vector<Variable>& variables = {});

// Becomes the program. Gives an errno if it cannot.
int execute(std::vector<std::string> words, const std::vector<Variable>& variables);

// Forks a process that does not outlive this one.
pid_t fork_dependant();

}  // namespace zipc::tool
