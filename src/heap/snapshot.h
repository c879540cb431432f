#pragma once

#include "heap/segment.h"

namespace zipc::heap {

enum class Purpose : bool { own_use, child };

// Replaces those of the pages that show the segment's file by private memory, with the same bytes
// and protection. Holes stay holes. It needs the heap's lock, and no more address space.
void make_private(Segment& segment, Pages pages, Purpose purpose) noexcept;

}  // namespace zipc::heap
