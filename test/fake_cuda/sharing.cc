// The three ways to share memory: IPC handles, virtual memory management and pools.

#include "fake_cuda/driver.h"

#include <algorithm>
#include <cstring>

namespace zipc::fake_cuda {
namespace {

using Kind = Region::Kind;

// What IPC handles, fabric handles and exported pool pointers hold.
struct Token {
    MemoryId memory{};
    std::size_t offset = 0;
    std::size_t size = 0;
    unsigned long long buffer_id = 0;
    Extent block{};  // In the owner.
};

template <typename Opaque>
void write_token(Opaque* opaque, const Token& token)
{
    static_assert(sizeof(Token) <= sizeof(Opaque));
    *opaque = {};
    std::memcpy(opaque, &token, sizeof(token));
}

Token read_token(const void* opaque)
{
    Token token;
    std::memcpy(&token, opaque, sizeof(token));
    return token;
}

bool can_reach(CUdevice device, const Memory& memory)
{
    return driver().settings.peer_access || memory.description().on_host ||
           driver().gpu_of(device) == memory.description().gpu;
}

// The owner may have freed an allocation and put another over it, whose handle is open too.
bool is_partly_open(const Region& block, Extent extent)
{
    return std::any_of(block.openings.begin(), block.openings.end(), [&](const auto& entry) {
        return extent.overlaps({entry.first, entry.second.size});
    });
}

bool is_whole_granules(std::size_t size)
{
    return size > 0 && size % granule == 0;
}

CUresult check_location(CUmemLocation location)
{
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    return driver().has_device(location.id) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

// Only virtual memory may lie on the host.
CUmemLocation gpu_for(CUmemLocation location)
{
    const bool on_host = location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA && location.id == 0;
    return on_host ? CUmemLocation{CU_MEM_LOCATION_TYPE_DEVICE, 0} : location;
}

CUresult check_properties(CUmemAllocationType type, CUmemLocation location, unsigned handle_types)
{
    constexpr unsigned known = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | CU_MEM_HANDLE_TYPE_FABRIC;
    if (type != CU_MEM_ALLOCATION_TYPE_PINNED || (handle_types & ~known) != 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    return check_location(location);
}

CUresult export_memory(void* shareable, const Memory& memory, CUmemAllocationHandleType type)
{
    if ((memory.description().handle_types & type) == 0 || memory.imported()) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
        write_token(static_cast<CUmemFabricHandle*>(shareable), {memory.id()});
        return CUDA_SUCCESS;
    }
    const int descriptor = memory.export_descriptor();
    if (descriptor < 0) {
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *static_cast<int*>(shareable) = descriptor;
    return CUDA_SUCCESS;
}

template <typename Adopt>
CUresult import_memory(void* shareable, CUmemAllocationHandleType type, Purpose purpose,
                       Adopt adopt)
{
    MemoryId id = MemoryId::none;
    if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
        id = exported_by(static_cast<int>(reinterpret_cast<std::intptr_t>(shareable)));
    } else if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
        if (!driver().settings.imex) {
            return CUDA_ERROR_NOT_PERMITTED;
        }
        id = read_token(shareable).memory;
    }
    auto memory = Memory::import(id, purpose);
    if (memory == nullptr) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    adopt(std::move(memory));
    return CUDA_SUCCESS;
}

CUresult grant(Access& access, const Memory& memory, Span<const CUmemAccessDesc> grants)
{
    for (const CUmemAccessDesc& entry : grants) {
        if (const CUresult bad = check_location(entry.location)) {
            return bad;
        }
        if (!can_reach(entry.location.id, memory)) {
            return CUDA_ERROR_INVALID_DEVICE;
        }
        const unsigned bit = bit_of(driver().gpu_of(entry.location.id));
        const auto set = [bit](unsigned& mask, bool on) { mask = on ? mask | bit : mask & ~bit; };
        set(access.read, entry.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE);
        set(access.write, entry.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    }
    return grants.size > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUmemGenericAllocationHandle add_allocation(std::shared_ptr<Memory> memory)
{
    const auto allocation = std::make_shared<Allocation>();
    allocation->memory = std::move(memory);
    return reinterpret_cast<std::uintptr_t>(driver().allocations.add(allocation));
}

AllocationHandle handle_from(CUmemGenericAllocationHandle number)
{
    return reinterpret_cast<AllocationHandle>(number);
}

Allocation& allocation_of(CUmemGenericAllocationHandle handle)
{
    Allocation& allocation = *driver().allocations.at(handle_from(handle));
    if (allocation.references == 0) {
        breach("use of the released allocation handle %#llx", handle);
    }
    return allocation;
}

void drop_if_unused(AllocationHandle handle)
{
    const Allocation& allocation = *driver().allocations.at(handle);
    if (allocation.references == 0 && allocation.mappings == 0) {
        driver().allocations.remove(handle);
    }
}

// Empty unless whole mappings cover exactly this extent.
std::vector<Region*> mappings_over(Extent extent)
{
    std::vector<Region*> mappings;
    for (CUdeviceptr at = extent.base; at < extent.end(); at = mappings.back()->extent.end()) {
        Region* region = region_at(at);
        if (region == nullptr || region->kind != Kind::mapped || !extent.contains(region->extent)) {
            return {};
        }
        mappings.push_back(region);
    }
    return mappings;
}

// An imported pool starts with no access at all.
std::shared_ptr<Pool> add_pool(std::shared_ptr<Memory> identity)
{
    auto pool = std::make_shared<Pool>();
    if (!identity->imported()) {
        pool->access.read = pool->access.write = bit_of(identity->description().gpu);
    }
    pool->identity = std::move(identity);
    pool->handle = driver().pools.add(pool);
    return pool;
}

std::shared_ptr<Pool> create_pool(CUdevice device, unsigned handle_types)
{
    auto identity =
        Memory::create({Purpose::pool, driver().gpu_of(device), 1, handle_types}, SIZE_MAX);
    return identity == nullptr ? nullptr : add_pool(std::move(identity));
}

CUresult add_pooled(CUdeviceptr* address, std::shared_ptr<Memory> memory,
                    const std::shared_ptr<Pool>& pool)
{
    Region* region = add_region(Kind::pooled, std::move(memory), nullptr);
    if (region == nullptr) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    region->pool = pool;
    *address = region->extent.base;
    return CUDA_SUCCESS;
}

CUresult allocate_from(const std::shared_ptr<Pool>& pool, CUdeviceptr* address, std::size_t size,
                       const std::shared_ptr<Stream>& stream)
{
    if (size == 0 || pool->identity->imported()) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    const Description& source = pool->identity->description();
    const auto memory = Memory::create(
        {Purpose::pool_allocation, source.gpu, size, source.handle_types, pool->identity->id()},
        driver().settings.memory);
    if (const CUresult bad = add_pooled(address, memory, pool)) {
        return bad;
    }
    Work work;
    work.kind = Work::Kind::action;
    work.action = [memory] { memory->make_usable(); };
    submit(stream, std::move(work));
    return CUDA_SUCCESS;
}

}  // namespace

const Extent* reservation_at(CUdeviceptr address)
{
    const auto after = driver().reservations.upper_bound(address);
    if (after == driver().reservations.begin()) {
        return nullptr;
    }
    const Extent& reservation = *std::prev(after)->second;
    return reservation.contains({address, 1}) ? &reservation : nullptr;
}

}  // namespace zipc::fake_cuda

using namespace zipc::fake_cuda;

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address)
{
    return call("cuIpcGetMemHandle", Needs::context, [&] {
        const Region* region = region_at(address);
        if (region == nullptr || region->kind != Kind::plain) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        write_token(handle, {region->memory->id(), region->extent.base - region->addresses->base,
                             region->extent.size, region->buffer_id, *region->addresses});
        return CUDA_SUCCESS;
    });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags)
{
    return call("cuIpcOpenMemHandle", Needs::context, [&] {
        Context* context = current_context();
        const Token token = read_token(&handle);
        const auto memory = Memory::import(token.memory, Purpose::plain);
        if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || memory == nullptr ||
            memory->abandoned() ||
            !Extent{0, memory->description().size}.contains({token.offset, token.size})) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        if (memory->creator() == this_process()) {
            return CUDA_ERROR_INVALID_CONTEXT;
        }
        if (!can_reach(context->device, *memory)) {
            return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
        }
        Region* block = nullptr;
        for (auto& [base, other] : driver().regions) {
            if (other.kind == Kind::opened && other.memory->creator() == memory->creator() &&
                other.context->device == context->device) {
                // The owner has freed that block, and has put this one at its addresses.
                const bool is_same = other.memory->id() == memory->id();
                if (other.context != context ||
                    (!is_same && other.in_owner.overlaps(token.block))) {
                    return CUDA_ERROR_ALREADY_MAPPED;
                }
                block = is_same ? &other : block;
            }
        }
        block = block != nullptr ? block : add_region(Kind::opened, memory, context);
        if (block == nullptr) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        block->in_owner = token.block;
        *address = block->extent.base + token.offset;
        Region::Opening& opening = block->openings[*address];
        opening = {token.size, opening.count + 1};
        return CUDA_SUCCESS;
    });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    return give_back("cuIpcCloseMemHandle", Needs::context, [&] {
        wait_for_spinning_kernels();
        if (!current_context()->alive) {
            return CUDA_ERROR_CONTEXT_IS_DESTROYED;  // Meanwhile, and its mappings with it.
        }
        Region* block = region_at(address);
        if (block == nullptr || block->openings.count(address) == 0) {
            breach("%#llx was closed, but no IPC handle is open there", address);
        }
        if (block->context != current_context()) {
            breach("%#llx was closed in another context than it was opened in", address);
        }
        Region::Opening& opening = block->openings[address];
        if (--opening.count > 0) {
            return CUDA_SUCCESS;
        }
        const Extent closed{address, opening.size};
        block->openings.erase(address);
        if (block->openings.empty()) {
            remove_region(*block, "closed");
        } else if (!is_partly_open(*block, closed)) {
            check_unused(closed, "closed");
        }
        return CUDA_SUCCESS;
    });
}

CUresult cuMemGetAllocationGranularity(std::size_t* size, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*option*/)
{
    return call("cuMemGetAllocationGranularity", Needs::initialisation, [&] {
        *size = granule;
        return check_location(gpu_for(properties->location));
    });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags)
{
    return call("cuMemCreate", Needs::initialisation, [&] {
        const unsigned types = properties->requestedHandleTypes;
        const CUmemLocation location = gpu_for(properties->location);
        if (const CUresult bad = check_properties(properties->type, location, types)) {
            return bad;
        }
        if (!is_whole_granules(size) || flags != 0) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        Description description{Purpose::virtual_memory, driver().gpu_of(location.id), size, types};
        description.on_host = location.type != properties->location.type;
        auto memory = Memory::create(description, driver().settings.memory);
        if (memory == nullptr) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        *handle = add_allocation(std::move(memory));
        return CUDA_SUCCESS;
    });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return give_back("cuMemRelease", Needs::initialisation, [&] {
        --allocation_of(handle).references;
        drop_if_unused(handle_from(handle));
        return CUDA_SUCCESS;
    });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address)
{
    return call("cuMemRetainAllocationHandle", Needs::initialisation, [&] {
        const Region* region = region_at(to_address(address));
        if (region == nullptr || region->kind != Kind::mapped) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        ++driver().allocations.at(region->allocation)->references;
        *handle = reinterpret_cast<std::uintptr_t>(region->allocation);
        return CUDA_SUCCESS;
    });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle)
{
    return call("cuMemGetAllocationPropertiesFromHandle", Needs::initialisation, [&] {
        const Description& description = allocation_of(handle).memory->description();
        *properties = {};
        properties->type = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties->requestedHandleTypes =
            static_cast<CUmemAllocationHandleType>(description.handle_types);
        properties->location = description.on_host
                                   ? CUmemLocation{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}
                                   : CUmemLocation{CU_MEM_LOCATION_TYPE_DEVICE,
                                                   driver().device_of(description.gpu, 0)};
        return CUDA_SUCCESS;
    });
}

CUresult cuMemExportToShareableHandle(void* shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    return call("cuMemExportToShareableHandle", Needs::initialisation, [&] {
        return flags != 0 ? CUDA_ERROR_INVALID_VALUE
                          : export_memory(shareable, *allocation_of(handle).memory, type);
    });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shareable,
                                        CUmemAllocationHandleType type)
{
    return call("cuMemImportFromShareableHandle", Needs::initialisation, [&] {
        return import_memory(shareable, type, Purpose::virtual_memory,
                             [&](auto memory) { *handle = add_allocation(std::move(memory)); });
    });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, std::size_t size, std::size_t alignment,
                             CUdeviceptr /*hint*/, unsigned long long flags)
{
    return call("cuMemAddressReserve", Needs::initialisation, [&] {
        if (!is_whole_granules(size) || (alignment & (alignment - 1)) != 0 || flags != 0) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        const Addresses addresses = take_addresses(size, std::max(alignment, granule));
        if (addresses == nullptr) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        *address = addresses->base;
        driver().reservations.emplace(*address, addresses);
        return CUDA_SUCCESS;
    });
}

CUresult cuMemAddressFree(CUdeviceptr address, std::size_t size)
{
    return give_back("cuMemAddressFree", Needs::initialisation, [&] {
        const Extent* reservation = reservation_at(address);
        if (reservation == nullptr || reservation->base != address || reservation->size != size ||
            !is_vacant(*reservation)) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        driver().reservations.erase(address);
        return CUDA_SUCCESS;
    });
}

FAKE_CUDA_HOOKABLE(cuMemMap)
(CUdeviceptr address, std::size_t size, std::size_t offset, CUmemGenericAllocationHandle handle,
 unsigned long long flags)
{
    return call("cuMemMap", Needs::initialisation, [&] {
        Allocation& allocation = allocation_of(handle);
        const Extent extent{address, size};
        const Extent* reservation = reservation_at(address);
        if (reservation == nullptr || !reservation->contains(extent) || !is_vacant(extent) ||
            address % granule != 0 || !is_whole_granules(size) || flags != 0) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        if (offset != 0 || size != allocation.memory->description().size) {
            return CUDA_ERROR_NOT_SUPPORTED;
        }
        Region& region = add_region(Kind::mapped, extent, allocation.memory->bytes(), nullptr);
        region.memory = allocation.memory;
        region.allocation = handle_from(handle);
        ++allocation.mappings;
        return CUDA_SUCCESS;
    });
}

FAKE_CUDA_HOOKABLE(cuMemUnmap)(CUdeviceptr address, std::size_t size)
{
    return give_back("cuMemUnmap", Needs::initialisation, [&] {
        if (!mappings_over({address, size}).empty()) {
            wait_for_spinning_kernels();
        }
        const auto mappings = mappings_over({address, size});
        for (const Region* mapping : mappings) {
            AllocationHandle handle = mapping->allocation;
            remove_region(*mapping, "unmapped");
            --driver().allocations.at(handle)->mappings;
            drop_if_unused(handle);
        }
        return mappings.empty() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    });
}

CUresult cuMemSetAccess(CUdeviceptr address, std::size_t size, const CUmemAccessDesc* grants,
                        std::size_t count)
{
    return call("cuMemSetAccess", Needs::initialisation, [&] {
        const auto mappings = mappings_over({address, size});
        for (Region* mapping : mappings) {
            if (const CUresult bad = grant(mapping->access, *mapping->memory, {grants, count})) {
                return bad;
            }
        }
        return mappings.empty() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    });
}

CUresult cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties)
{
    return call("cuMemPoolCreate", Needs::initialisation, [&] {
        const unsigned types = properties->handleTypes;
        if (const CUresult bad =
                check_properties(properties->allocType, properties->location, types)) {
            return bad;
        }
        const auto pool = create_pool(properties->location.id, types);
        if (pool == nullptr) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        *handle = pool->handle;
        return CUDA_SUCCESS;
    });
}

CUresult cuMemPoolDestroy(CUmemoryPool handle)
{
    return give_back("cuMemPoolDestroy", Needs::initialisation, [&] {
        for (const auto& [device, pool] : driver().default_pools) {
            if (pool->handle == handle) {
                return CUDA_ERROR_INVALID_VALUE;
            }
        }
        driver().pools.remove(handle);
        return CUDA_SUCCESS;
    });
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc* grants, std::size_t count)
{
    return call("cuMemPoolSetAccess", Needs::initialisation, [&] {
        Pool& pool = *driver().pools.at(handle);
        return grant(pool.access, *pool.identity, {grants, count});
    });
}

FAKE_CUDA_HOOKABLE(cuMemAllocAsync)(CUdeviceptr* address, std::size_t size, CUstream handle)
{
    return call("cuMemAllocAsync", Needs::context, [&] {
        const auto stream = stream_of(handle);
        const CUdevice device = stream->context->device;
        if (driver().default_pools.count(device) == 0) {
            const auto pool = create_pool(device, CU_MEM_HANDLE_TYPE_NONE);
            if (pool == nullptr) {
                return CUDA_ERROR_OUT_OF_MEMORY;
            }
            driver().default_pools.emplace(device, pool);
        }
        return allocate_from(driver().default_pools[device], address, size, stream);
    });
}

FAKE_CUDA_HOOKABLE(cuMemAllocFromPoolAsync)
(CUdeviceptr* address, std::size_t size, CUmemoryPool pool, CUstream stream)
{
    return call("cuMemAllocFromPoolAsync", Needs::context, [&] {
        return allocate_from(driver().pools.at(pool), address, size, stream_of(stream));
    });
}

CUresult cuMemPoolExportToShareableHandle(void* shareable, CUmemoryPool handle,
                                          CUmemAllocationHandleType type, unsigned long long flags)
{
    return call("cuMemPoolExportToShareableHandle", Needs::initialisation, [&] {
        Pool& pool = *driver().pools.at(handle);
        const CUresult result =
            flags != 0 ? CUDA_ERROR_INVALID_VALUE : export_memory(shareable, *pool.identity, type);
        pool.exported |= result == CUDA_SUCCESS;
        return result;
    });
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool* handle, void* shareable,
                                            CUmemAllocationHandleType type,
                                            unsigned long long flags)
{
    return call("cuMemPoolImportFromShareableHandle", Needs::initialisation, [&] {
        const auto adopt = [&](auto identity) { *handle = add_pool(std::move(identity))->handle; };
        return flags != 0 ? CUDA_ERROR_INVALID_VALUE
                          : import_memory(shareable, type, Purpose::pool, adopt);
    });
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData* data, CUdeviceptr address)
{
    return call("cuMemPoolExportPointer", Needs::initialisation, [&] {
        const Region* region = region_at(address);
        if (region == nullptr || region->kind != Kind::pooled || region->extent.base != address ||
            region->memory->imported() || !region->pool->exported) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        write_token(data, {region->memory->id()});
        return CUDA_SUCCESS;
    });
}

CUresult cuMemPoolImportPointer(CUdeviceptr* address, CUmemoryPool handle,
                                CUmemPoolPtrExportData* data)
{
    return call("cuMemPoolImportPointer", Needs::initialisation, [&] {
        const auto& pool = driver().pools.at(handle);
        auto memory = Memory::import(read_token(data).memory, Purpose::pool_allocation);
        if (memory == nullptr || memory->abandoned() || !pool->identity->imported() ||
            memory->description().pool != pool->identity->id()) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        return add_pooled(address, std::move(memory), pool);
    });
}
