#pragma once

#include "cuda/driver.h"

namespace zipc::cuda {

// The driver's id of an allocation, or of one piece of virtual memory. Within a process it never
// comes back.
enum class BufferId : unsigned long long { none = 0 };

// What the driver knows about an address. All is zero for one that it does not know.
struct PointerFacts {
    [[nodiscard]] bool is_virtual() const noexcept
    {
        return is_device_memory && !is_managed && !has_legacy_handle && pool == nullptr &&
               buffer != BufferId::none;
    }

    bool is_device_memory;
    bool is_managed;
    bool has_legacy_handle;
    BufferId buffer;
    CUdevice device;
    CUcontext context;  // Null for virtual and pool memory, which belong to none.
    CUmemoryPool pool;
    std::uint64_t handle_types;  // A mask of CUmemAllocationHandleType.
    Range range;                 // The allocation; for virtual memory, the whole reservation.
};

// Each is one driver call, and needs no context.
Result<PointerFacts> inspect(Address address);
Result<BufferId> buffer_at(Address address);

}  // namespace zipc::cuda
