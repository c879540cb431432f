#pragma once

#include "base/descriptor.h"
#include "base/result.h"

// The process's limits are the application's. zipc takes a slower path before it would use one up.

namespace zipc {

// Past RLIMIT_FSIZE the kernel sends SIGXFSZ, also for a file in memory.
std::size_t max_file_size() noexcept;
Outcome check_file_size(std::size_t size, const char* what);

// Fails if `newest` shows that half of the descriptors are in use.
Outcome check_spare_descriptors(const Descriptor& newest);

// Fails if mapping this much would leave less than a quarter of RLIMIT_AS.
Outcome check_spare_address_space(std::size_t size);

bool has_address_space_limit() noexcept;

// Whether the kernel never overcommits. It then raises SIGBUS for a page of a shared file that it
// cannot back.
bool has_strict_accounting() noexcept;

}  // namespace zipc
