// The address space, plain and managed allocations, host registrations and pointer queries.

#include "fake_cuda/driver.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace zipc::fake_cuda {
namespace {

using Kind = Region::Kind;

constexpr std::size_t largest_packed = granule / 2;
constexpr std::size_t packed_alignment = 512;

bool is_packed(const Region& region)
{
    return region.kind == Kind::plain && region.extent.size <= largest_packed;
}

// Puts a small allocation into a block that already has others; null if none has room.
Region* pack(std::size_t size, Context* context)
{
    for (const auto& [base, neighbour] : driver().regions) {
        if (!is_packed(neighbour) || neighbour.context != context) {
            continue;
        }
        const Extent block = *neighbour.addresses;
        const CUdeviceptr behind = round_up(neighbour.extent.end(), packed_alignment);
        for (const Extent place : {Extent{block.base, size}, Extent{behind, size}}) {
            if (block.contains(place) && is_vacant(place)) {
                std::byte* bytes = neighbour.memory->bytes() + (place.base - block.base);
                Region& region = add_region(Kind::plain, place, bytes, context);
                region.memory = neighbour.memory;
                region.addresses = neighbour.addresses;
                return &region;
            }
        }
    }
    return nullptr;
}

std::shared_ptr<Memory> create_memory(Purpose purpose, std::size_t size)
{
    if (size > driver().device_space.size) {
        return nullptr;
    }
    const Gpu gpu = driver().gpu_of(current_context()->device);
    return Memory::create({purpose, gpu, round_up(size, granule)}, driver().settings.memory);
}

// Null unless the address starts something that a free call may take.
Region* freeable_at(CUdeviceptr address)
{
    Region* region = region_at(address);
    if (region == nullptr || region->extent.base != address ||
        (region->kind != Kind::plain && region->kind != Kind::managed &&
         region->kind != Kind::pooled)) {
        return nullptr;
    }
    if (region->being_freed) {
        breach("%#llx was freed twice", address);
    }
    return region;
}

void free_region(const Region& region)
{
    if (region.kind == Kind::pooled && !region.memory->imported() &&
        region.memory->has_other_holds()) {
        breach("pool memory at %#llx was freed before its importers freed it", region.extent.base);
    }
    remove_region(region, "freed");
}

// An opened block answers for the allocation whose handle was opened, where there is one.
Extent allocation_in(const Region& region, CUdeviceptr address)
{
    Extent nearest = region.extent;
    for (const auto& [base, opening] : region.openings) {
        if (const Extent extent{base, opening.size}; extent.contains({address, 1})) {
            nearest = extent;
        }
    }
    return nearest;
}

struct Attributes {
    CUcontext context = nullptr;
    unsigned memory_type = 0;
    unsigned long long buffer_id = 0;
    unsigned managed = 0;
    CUdevice device = 0;
    unsigned legacy_ipc = 0;
    unsigned synchronous_copies = 0;
    std::uint64_t handle_types = 0;
    CUmemoryPool pool = nullptr;
    Extent range;
};

Attributes attributes_of(CUdeviceptr address)
{
    Attributes found;
    if (const Region* region = region_at(address)) {
        if (region->context != nullptr) {
            found.context = region->context->handle;
            found.device = region->context->device;
        }
        found.memory_type = CU_MEMORYTYPE_HOST;
        if (region->memory != nullptr && !region->memory->description().on_host) {
            found.memory_type = CU_MEMORYTYPE_DEVICE;
            found.device = driver().device_of(region->memory->description().gpu, found.device);
            found.handle_types = region->memory->description().handle_types;
        }
        found.buffer_id = region->buffer_id;
        found.managed = static_cast<unsigned>(region->kind == Kind::managed);
        found.legacy_ipc = static_cast<unsigned>(region->kind == Kind::plain);
        found.synchronous_copies = static_cast<unsigned>(region->synchronous_copies);
        found.pool = region->pool == nullptr ? nullptr : region->pool->handle;
        found.range = allocation_in(*region, address);
    }
    if (const Extent* reservation = reservation_at(address)) {
        found.range = *reservation;
    }
    return found;
}

template <typename Value>
CUresult answer(void* slot, Value value)
{
    *static_cast<Value*>(slot) = value;
    return CUDA_SUCCESS;
}

CUresult answer_attribute(void* slot, CUpointer_attribute attribute, const Attributes& found)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return answer(slot, found.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return answer(slot, found.memory_type);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return answer(slot, found.buffer_id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return answer(slot, found.managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return answer(slot, found.device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return answer(slot, found.legacy_ipc);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return answer(slot, found.synchronous_copies);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return answer(slot, found.handle_types);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return answer(slot, found.pool);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return answer(slot, found.range.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return answer(slot, found.range.size);
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

}  // namespace

bool reserve_device_space()
{
    // Processes get the same addresses where they can, as they often do on a GPU. The sanitizers
    // leave this place to the program.
    constexpr std::uintptr_t preferred = 0x7e80'0000'0000;
    constexpr std::size_t size = 128 * KiB * MiB;
    // Through libc, ThreadSanitizer would spend long on shadow for bytes that nobody can touch.
    const long start = ::syscall(SYS_mmap, preferred, size, long{PROT_NONE},
                                 long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE}, -1L, 0L);
    driver().device_space = {static_cast<CUdeviceptr>(start), size};
    return start != -1;
}

Addresses take_addresses(std::size_t size, std::size_t alignment)
{
    Extent place{round_up(driver().device_space.base + granule, alignment), size};
    for (const auto& [base, length] : driver().addresses_taken) {
        if (base > place.base && base - place.base > size) {
            break;
        }
        place.base = round_up(base + length + granule, alignment);
    }
    if (!driver().device_space.contains(place)) {
        return nullptr;
    }
    driver().addresses_taken.emplace(place.base, size);
    return {new Extent(place), [](const Extent* extent) {
                driver().addresses_taken.erase(extent->base);
                delete extent;
            }};
}

Region& add_region(Kind kind, Extent extent, std::byte* bytes, Context* context)
{
    static unsigned long long last_buffer_id = 0;
    Region& region = driver().regions[extent.base];
    region.kind = kind;
    region.extent = extent;
    region.bytes = bytes;
    region.context = context;
    region.buffer_id = ++last_buffer_id;
    return region;
}

Region* add_region(Kind kind, std::shared_ptr<Memory> memory, Context* context)
{
    Addresses addresses = memory == nullptr ? nullptr : take_addresses(memory->description().size);
    if (addresses == nullptr) {
        return nullptr;
    }
    Region& region = add_region(kind, *addresses, memory->bytes(), context);
    region.memory = std::move(memory);
    region.addresses = std::move(addresses);
    return &region;
}

Region* region_at(CUdeviceptr address)
{
    const auto after = driver().regions.upper_bound(address);
    if (after == driver().regions.begin()) {
        return nullptr;
    }
    Region& region = std::prev(after)->second;
    return region.extent.contains({address, 1}) ? &region : nullptr;
}

bool is_vacant(Extent extent)
{
    const auto after = driver().regions.lower_bound(extent.end());
    return after == driver().regions.begin() || !std::prev(after)->second.extent.overlaps(extent);
}

void check_unused(Extent extent, const char* action)
{
    if (any_queued([&](const Work& work) { return touches(work, extent); })) {
        breach("memory at %#llx was %s under queued work", extent.base, action);
    }
}

void remove_region(const Region& region, const char* action)
{
    const Extent extent = region.extent;
    check_unused(extent, action);
    driver().regions.erase(extent.base);
}

}  // namespace zipc::fake_cuda

using namespace zipc::fake_cuda;

FAKE_CUDA_HOOKABLE(cuMemAlloc_v2)(CUdeviceptr* address, std::size_t size)
{
    return call("cuMemAlloc", Needs::context, [&] {
        if (size == 0) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        Region* region = size <= largest_packed ? pack(size, current_context()) : nullptr;
        if (region == nullptr) {
            region =
                add_region(Kind::plain, create_memory(Purpose::plain, size), current_context());
        }
        if (region == nullptr) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        region->extent.size = size;
        *address = region->extent.base;
        return CUDA_SUCCESS;
    });
}

FAKE_CUDA_HOOKABLE(cuMemAllocManaged)(CUdeviceptr* address, std::size_t size, unsigned flags)
{
    return call("cuMemAllocManaged", Needs::context, [&] {
        if (size == 0 || (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST)) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        const auto memory = create_memory(Purpose::managed, size);
        if (memory == nullptr) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        *address = to_address(memory->bytes());
        add_region(Kind::managed, {*address, size}, memory->bytes(), current_context()).memory =
            memory;
        return CUDA_SUCCESS;
    });
}

FAKE_CUDA_HOOKABLE(cuMemFree_v2)(CUdeviceptr address)
{
    return give_back("cuMemFree", Needs::context, [&] {
        const Region* region = freeable_at(address);
        if (region != nullptr && region->kind != Kind::pooled) {
            const Extent extent = region->extent;
            wait_for_spinning_kernels();
            if (finish_work([&](const Stream&, const Work& work) {
                    return touches(work, extent);
                }) == CUDA_ERROR_DEINITIALIZED) {
                return CUDA_ERROR_DEINITIALIZED;
            }
            region = freeable_at(address);
        }
        if (region == nullptr) {
            return address == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
        }
        free_region(*region);
        return CUDA_SUCCESS;
    });
}

FAKE_CUDA_HOOKABLE(cuMemFreeAsync)(CUdeviceptr address, CUstream handle)
{
    return give_back("cuMemFreeAsync", Needs::context, [&] {
        const auto stream = stream_of(handle);
        Region* region = freeable_at(address);
        if (region == nullptr || region->kind == Kind::managed) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        region->being_freed = true;
        Work work;
        work.kind = Work::Kind::action;
        work.action = [address] {
            const Region* doomed = region_at(address);  // Its context may have ended meanwhile.
            if (doomed != nullptr && doomed->being_freed) {
                free_region(*doomed);
            }
        };
        submit(stream, std::move(work));
        return CUDA_SUCCESS;
    });
}

CUresult cuMemGetInfo(std::size_t* available, std::size_t* total)
{
    return call("cuMemGetInfo", Needs::context, [&] {
        *total = driver().settings.memory;
        const std::size_t used = bytes_in_use(driver().gpu_of(current_context()->device));
        *available = *total - std::min(used, *total);
        return CUDA_SUCCESS;
    });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, std::size_t* size, CUdeviceptr address)
{
    return call("cuMemGetAddressRange", Needs::context, [&] {
        const Region* region = region_at(address);
        if (region == nullptr) {
            return CUDA_ERROR_NOT_FOUND;
        }
        const Extent extent = allocation_in(*region, address);
        if (base != nullptr) {
            *base = extent.base;
        }
        if (size != nullptr) {
            *size = extent.size;
        }
        return CUDA_SUCCESS;
    });
}

CUresult cuPointerGetAttribute(void* slot, CUpointer_attribute attribute, CUdeviceptr address)
{
    return call("cuPointerGetAttribute", Needs::initialisation, [&] {
        return region_at(address) == nullptr
                   ? CUDA_ERROR_INVALID_VALUE
                   : answer_attribute(slot, attribute, attributes_of(address));
    });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** slots,
                                CUdeviceptr address)
{
    return call("cuPointerGetAttributes", Needs::initialisation, [&] {
        const Attributes found = attributes_of(address);
        CUresult result = CUDA_SUCCESS;
        for (unsigned index = 0; index < count && result == CUDA_SUCCESS; ++index) {
            result = answer_attribute(slots[index], attributes[index], found);
        }
        return result;
    });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    return call("cuPointerSetAttribute", Needs::initialisation, [&] {
        Region* region = region_at(address);
        if (region == nullptr || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        if (region->kind == Kind::mapped) {
            return CUDA_ERROR_NOT_SUPPORTED;
        }
        region->synchronous_copies = *static_cast<const unsigned*>(value) != 0;
        return CUDA_SUCCESS;
    });
}

CUresult cuMemRangeGetAttribute(void* slot, std::size_t slot_size, CUmem_range_attribute attribute,
                                CUdeviceptr address, std::size_t size)
{
    return call("cuMemRangeGetAttribute", Needs::initialisation, [&] {
        const Region* region = region_at(address);
        if (region == nullptr || region->kind != Kind::managed ||
            !region->extent.contains({address, size}) || slot_size != sizeof(CUdevice) ||
            attribute != CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        return answer(slot, CU_DEVICE_INVALID);
    });
}

CUresult cuMemHostRegister(void* start, std::size_t size, unsigned flags)
{
    return call("cuMemHostRegister", Needs::context, [&] {
        const Extent extent{to_address(start), size};
        if (start == nullptr || size == 0 || driver().device_space.overlaps(extent)) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        if (!is_vacant(extent)) {
            return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
        }
        auto* bytes = static_cast<std::byte*>(start);
        CUdeviceptr alias = 0;
        if ((flags & CU_MEMHOSTREGISTER_DEVICEMAP) != 0) {
            const std::size_t skew = extent.base % (4 * zipc::KiB);
            Addresses addresses = take_addresses(skew + size);
            if (addresses == nullptr) {
                return CUDA_ERROR_OUT_OF_MEMORY;
            }
            alias = addresses->base + skew;
            Region& region =
                add_region(Kind::registered_alias, {alias, size}, bytes, current_context());
            region.addresses = std::move(addresses);
            region.portable = (flags & CU_MEMHOSTREGISTER_PORTABLE) != 0;
        }
        add_region(Kind::registered, extent, bytes, current_context()).alias = alias;
        return CUDA_SUCCESS;
    });
}

CUresult cuMemHostUnregister(void* start)
{
    return give_back("cuMemHostUnregister", Needs::context, [&] {
        wait_for_spinning_kernels();
        const Region* region = region_at(to_address(start));
        if (region == nullptr || region->kind != Kind::registered || region->bytes != start) {
            return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
        }
        if (const Region* alias = region_at(region->alias)) {
            remove_region(*alias, "unregistered");
        }
        remove_region(*region, "unregistered");
        return CUDA_SUCCESS;
    });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned flags)
{
    return call("cuMemHostGetDevicePointer", Needs::context, [&] {
        const Region* region = region_at(to_address(host));
        if (region == nullptr || region->alias == 0 || flags != 0) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        *address = region->alias + (to_address(host) - region->extent.base);
        return CUDA_SUCCESS;
    });
}
