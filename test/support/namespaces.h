#pragma once

#include <sched.h>

#include <filesystem>
#include <functional>

namespace zipc::test {

inline constexpr int all_namespaces =
    CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUTS;

// Whether this machine lets an ordinary user make namespaces.
bool has_namespaces();
inline constexpr const char* no_namespaces = "this machine allows no user namespaces";

// Runs the body in new namespaces (CLONE_NEW*), with one for the user too unless that is root.
// The process then ends.
[[noreturn]] void run_in_namespaces(int kinds, const std::function<void()>& body);

// These need a mount namespace.
void mount_tmpfs(const std::filesystem::path& where, std::size_t size);
void mount_over(const std::filesystem::path& where, const std::filesystem::path& what);

}  // namespace zipc::test
