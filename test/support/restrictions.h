#pragma once

#include <sys/types.h>

// What a site may do to the calling process, for good. Call them before it starts threads.

namespace zipc::test {

// Denies process_vm_readv and process_vm_writev, as a container's seccomp profile or Yama would.
void forbid_the_kernel_path();

// Keeps zipc from opening peers' files through /proc, as separate PID namespaces would. Call it
// after UCX has been opened.
void hide_peers_files();

// Makes the kernel answer as that release does, wherever zipc could tell the difference.
enum class Linux { v4_18, v5_14 };
void imitate(Linux release);

// Denies what Docker's default seccomp profile does, of the calls that zipc makes.
void imitate_dockers_filter();

// Gives up root, if the process has it.
inline constexpr uid_t nobody = 65534;
void become_user(uid_t user);
void become_an_ordinary_user();

}  // namespace zipc::test
