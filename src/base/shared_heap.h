#pragma once

#include "base/ids.h"

#include <array>
#include <cstdio>

// What the preloaded shared heap offers to the module. Either works without the other, and they may
// come from different builds, so a change here needs a new symbol name.

namespace zipc {

// Random, so that it tells one process's segment from another's. It serves as the segment's window
// id too, so its top bits are 01: no other window's id gets that high.
enum class HeapSegmentId : std::uint64_t { none = 0 };

// One memfd, mapped whole, from which the heap hands out blocks.
struct HeapSegment {
    HeapSegmentId id = HeapSegmentId::none;
    Range range;
    int file = -1;  // The heap's own descriptor. The program may close it at any time.
};

struct HeapUsage {
    std::size_t shared_bytes = 0;
    std::size_t peak_shared_bytes = 0;
    std::size_t unshared_bytes = 0;  // Of all large blocks that had to be ordinary memory.
};

struct SharedHeap {
    static constexpr const char* symbol = "zipc_shared_heap_v1";

    // Null unless the heap is preloaded.
    static const SharedHeap* loaded() noexcept;

    // The segment whose file the whole range shows; with no id if there is none.
    HeapSegment (*segment_holding)(Range range) noexcept;
    HeapUsage (*usage)() noexcept;

    // For calls of the program's that did not pass through the heap.
    void (*discard)(Range range) noexcept;
    void (*note_remapping)(Range range) noexcept;
};

// The label of a segment's memfd, by which a peer checks what it has opened.
inline std::array<char, 32> heap_segment_label(HeapSegmentId id) noexcept
{
    std::array<char, 32> label{};
    std::snprintf(label.data(), label.size(), "zipc-heap-%llx", raw(id));
    return label;
}

}  // namespace zipc
