#include "cuda/driver/pointer.h"

#include "cuda/driver/context.h"

#include <array>

namespace zipc::cuda {
namespace {

// The widths of the results are loosely documented, so each gets 8 zeroed bytes.
template <std::size_t Count>
Result<std::array<std::uint64_t, Count>> query(std::array<CUpointer_attribute, Count> attributes,
                                               Address address)
{
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    std::array<std::uint64_t, Count> values{};
    std::array<void*, Count> slots{};
    for (std::size_t index = 0; index < Count; ++index) {
        slots[index] = &values[index];
    }
    const Outcome asked = driver().pointer_attributes(Count, attributes.data(), slots.data(),
                                                      device_pointer(address));
    if (!asked) {
        return asked.error();
    }
    return values;
}

// The driver's attributes call virtual memory on the host "host memory", but UCX calls it CUDA
// memory and sends it our way. Only its allocation handle tells it from pinned memory.
void describe_host_memory(PointerFacts& facts, Address address)
{
    CUmemGenericAllocationHandle handle{};
    if (driver().vmm_retain.unchecked(&handle, reinterpret_cast<std::byte*>(raw(address))) ==
        CUDA_SUCCESS) {
        CUmemAllocationProp properties{};
        driver().vmm_properties.unchecked(&properties, handle);
        driver().vmm_release.unchecked(handle);
        facts.kind = PointerFacts::Kind::virtual_memory;
        facts.handle_types = properties.requestedHandleTypes;
    }
    facts.is_on_host = true;
    facts.device = device_in_use().value_or(0);
}

}  // namespace

Result<PointerFacts> inspect(Address address)
{
    const auto values = query(
        std::array{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, CU_POINTER_ATTRIBUTE_BUFFER_ID,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_CONTEXT,
                   CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE},
        address);
    if (!values) {
        return values.error();
    }
    const auto [type, managed, legacy, buffer, device, context, pool, handles, start, size] =
        *values;
    // Some drivers deny that cudaMalloc memory has a legacy handle. Nothing else looks like this.
    const bool is_plain = context != 0 && pool == 0 && handles == 0;
    using Kind = PointerFacts::Kind;
    const Kind kind = managed != 0                   ? Kind::managed
                      : type == CU_MEMORYTYPE_HOST   ? Kind::pinned_host
                      : type != CU_MEMORYTYPE_DEVICE ? Kind::unknown
                      : legacy != 0 || is_plain      ? Kind::legacy
                      : pool != 0                    ? Kind::pool
                                                     : Kind::virtual_memory;
    PointerFacts facts{kind,
                       false,
                       BufferId{buffer},
                       static_cast<CUdevice>(device),
                       reinterpret_cast<CUcontext>(context),
                       reinterpret_cast<CUmemoryPool>(pool),
                       handles,
                       {Address{start}, size}};
    if (kind == Kind::pinned_host || kind == Kind::unknown) {
        describe_host_memory(facts, address);
    }
    return facts;
}

Result<BufferId> buffer_at(Address address)
{
    const auto values = query(std::array{CU_POINTER_ATTRIBUTE_BUFFER_ID}, address);
    return values ? Result(BufferId{values->front()}) : Result<BufferId>(values.error());
}

}  // namespace zipc::cuda
