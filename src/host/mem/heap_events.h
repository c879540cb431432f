#pragma once

#include "base/shared_heap.h"

#include <sys/mman.h>
#include <ucm/api/ucm.h>

namespace zipc::host {

// With UCX_MEM_MMAP_HOOK_MODE=reloc, UCX leads the program's madvise and mmap past the shared heap.
// This tells the heap of them, for as long as the process lives.
inline void forward_memory_events_to_heap() noexcept
{
    const auto forward = [](ucm_event_type_t type, ucm_event_t* event, void* /*argument*/) {
        if (type == UCM_EVENT_MADVISE && event->madvise.advice == MADV_DONTNEED) {
            SharedHeap::loaded()->discard({address_of(event->madvise.addr), event->madvise.length});
        } else if (type == UCM_EVENT_MMAP && (event->mmap.flags & MAP_FIXED) != 0) {
            SharedHeap::loaded()->note_remapping(
                {address_of(event->mmap.address), event->mmap.size});
        }
    };
    [[maybe_unused]] static const ucs_status_t once = ucm_set_event_handler(
        UCM_EVENT_MADVISE | UCM_EVENT_MMAP | UCM_EVENT_FLAG_NO_INSTALL, 1, forward, nullptr);
}

}  // namespace zipc::host
