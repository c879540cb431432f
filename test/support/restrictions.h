#pragma once

// What a site may do to the calling process, for good. Call them before it starts threads.

namespace zipc::test {

// Denies process_vm_readv and process_vm_writev, as a container's seccomp profile or Yama would.
void forbid_the_kernel_path();

// Gives up root, if the process has it.
void become_an_ordinary_user();

}  // namespace zipc::test
