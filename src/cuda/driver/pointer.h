#pragma once

#include "cuda/driver/driver.h"

namespace zipc::cuda {

// The driver's id of an allocation, or of one piece of virtual memory. Within a process it never
// comes back.
enum class BufferId : unsigned long long { none = 0 };

// What the driver knows about an address.
struct PointerFacts {
    enum class Kind { unknown, pinned_host, managed, legacy, pool, virtual_memory };

    [[nodiscard]] bool is_virtual() const noexcept { return kind == Kind::virtual_memory; }

    Kind kind;
    bool is_on_host;  // Pinned memory is, and virtual memory may be.
    BufferId buffer;
    CUdevice device;    // For memory on the host, the one that the process is using.
    CUcontext context;  // Null for virtual and pool memory, which belong to none.
    CUmemoryPool pool;
    std::uint64_t handle_types;  // A mask of CUmemAllocationHandleType.
    Range range;                 // The allocation; for virtual memory, the whole reservation.
};

// For memory on a GPU, each is one driver call. Neither needs a context.
Result<PointerFacts> inspect(Address address);
Result<BufferId> buffer_at(Address address);

}  // namespace zipc::cuda
