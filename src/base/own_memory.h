#pragma once

#include "base/mapping.h"

namespace zipc {

// Whether this process can touch all of the bytes without taking a signal. No byte changes, and no
// signal handler is involved: those belong to the application.
[[nodiscard]] bool is_accessible(Bytes bytes, Access access) noexcept;

// Fills the page tables for a range. Gives 0 or an errno; EINVAL before Linux 5.14.
int populate_pages(Bytes bytes, Access access) noexcept;

}  // namespace zipc
