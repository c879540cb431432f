// Work that moves bytes: copies, the gather kernel and stores of a value.

#include "cuda/gather.h"
#include "fake_cuda/driver.h"

#include <algorithm>
#include <cstring>

namespace zipc::fake_cuda {
namespace {

using Kind = Region::Kind;
using cuda::GatherList;

enum class Use { read, write };

// A copy goes through whichever GPU can reach the memory. Other work has only its own context.
bool may_use(const Region& region, Use use, Work::Kind work, const Context& context)
{
    const bool is_copy = work == Work::Kind::copy;
    switch (region.kind) {
    case Kind::mapped:
    case Kind::pooled: {
        const Access access = region.pool != nullptr ? region.pool->access : region.access;
        const unsigned gpus = use == Use::write ? access.write : access.read;
        return is_copy ? gpus != 0 : (gpus & bit_of(driver().gpu_of(context.device))) != 0;
    }
    case Kind::managed:
        return true;
    default:
        return is_copy || region.portable || region.context == &context;
    }
}

// Where the start of the extent really lies, and how far that goes on. Empty if it is illegal.
Extent translate(Extent extent, Use use, Work::Kind work, const Context& context)
{
    const Region* region = region_at(extent.base);
    if (region == nullptr || region->kind == Kind::registered) {
        const bool is_host = !driver().device_space.overlaps(extent);
        return is_host && work == Work::Kind::copy ? extent : Extent{};
    }
    // Only mappings continue in their neighbours.
    if (!may_use(*region, use, work, context) ||
        (region->kind != Kind::mapped && !region->extent.contains(extent))) {
        return {};
    }
    if (region->memory != nullptr && !region->memory->usable()) {
        breach("pool memory at %#llx was used before its allocation completed", extent.base);
    }
    const std::size_t offset = extent.base - region->extent.base;
    return {to_address(region->bytes + offset),
            std::min(extent.size, region->extent.size - offset)};
}

// It looks at where the bytes really lie, so two mappings of one allocation cannot hide an overlap.
void check_independent(const std::vector<Copy>& copies)
{
    std::vector<std::pair<Extent, Use>> uses;
    for (const Copy& copy : copies) {
        uses.emplace_back(Extent{copy.to, copy.size}, Use::write);
        uses.emplace_back(Extent{copy.from, copy.size}, Use::read);
    }
    std::sort(uses.begin(), uses.end(), [](const auto& left, const auto& right) {
        return left.first.base < right.first.base;
    });
    CUdeviceptr used_to = 0;
    CUdeviceptr written_to = 0;
    for (const auto& [extent, use] : uses) {
        if (extent.base < (use == Use::write ? used_to : written_to)) {
            breach("a copy, batch or kernel writes bytes that overlap others that it uses");
        }
        used_to = std::max(used_to, extent.end());
        written_to = use == Use::write ? std::max(written_to, extent.end()) : written_to;
    }
}

void perform(const Copy& copy, const Work& work)
{
    auto* to = reinterpret_cast<void*>(copy.to);
    const auto* from = reinterpret_cast<const void*>(copy.from);
    if (work.kind == Work::Kind::kernel) {
        for (unsigned thread = 0; thread < work.threads; ++thread) {
            cuda::copy_share({copy.to, copy.from, copy.size}, thread, work.threads);
        }
    } else if (work.kind == Work::Kind::store) {
        __atomic_store_n(static_cast<cuuint32_t*>(to), *static_cast<const cuuint32_t*>(from),
                         __ATOMIC_RELEASE);
    } else {
        std::memcpy(to, from, copy.size);
    }
}

// A driver knows the bounds of this process's own allocations, but not of those in an opened block.
bool is_acceptable(Extent extent)
{
    const Region* region = region_at(extent.base);
    const bool is_own =
        region != nullptr && (region->kind == Kind::plain || region->kind == Kind::pooled);
    return extent.base != 0 && (!is_own || region->extent.contains(extent));
}

bool is_acceptable(const Copy& copy)
{
    return is_acceptable(Extent{copy.to, copy.size}) && is_acceptable(Extent{copy.from, copy.size});
}

// Work that takes its source at once.
Work staged_work(Work::Kind kind, CUdeviceptr to, const void* from, std::size_t size)
{
    Work work;
    work.kind = kind;
    const auto* bytes = static_cast<const std::byte*>(from);
    work.staged.assign(bytes, bytes + size);
    work.copies = {{to, to_address(work.staged.data()), size}};
    return work;
}

CUresult submit_copy(const Copy& copy, CUstream handle)
{
    const auto stream = stream_of(handle);
    if (copy.size == 0) {
        return CUDA_SUCCESS;
    }
    if (!is_acceptable(copy)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    Work work;
    work.copies = {copy};
    submit(stream, std::move(work));
    return CUDA_SUCCESS;
}

CUresult copy_and_wait(const Copy& copy)
{
    const CUresult result = submit_copy(copy, nullptr);
    return result != CUDA_SUCCESS ? result : finish_stream(*stream_of(nullptr));
}

bool are_valid(const CUmemcpyAttributes* attributes, const std::size_t* starts, std::size_t count,
               std::size_t copies)
{
    for (std::size_t index = 0; index < count; ++index) {
        const CUmemcpySrcAccessOrder order = attributes[index].srcAccessOrder;
        if (order < CU_MEMCPY_SRC_ACCESS_ORDER_STREAM || order > CU_MEMCPY_SRC_ACCESS_ORDER_ANY ||
            starts[index] >= copies || (index > 0 && starts[index] <= starts[index - 1])) {
            return false;
        }
        if (order != CU_MEMCPY_SRC_ACCESS_ORDER_STREAM) {
            breach("a batch lets its sources be read out of stream order");
        }
    }
    return count > 0 && starts[0] == 0;
}

}  // namespace

bool touches(const Work& work, Extent extent)
{
    return std::any_of(work.copies.begin(), work.copies.end(), [&](const Copy& copy) {
        return extent.overlaps({copy.to, copy.size}) || extent.overlaps({copy.from, copy.size});
    });
}

bool move_bytes(const Work& work, const Context& context)
{
    const Work::Kind reader = work.staged.empty() ? work.kind : Work::Kind::copy;
    std::vector<Copy> translated;
    for (Copy rest : work.copies) {
        while (rest.size > 0) {
            const Extent to = translate({rest.to, rest.size}, Use::write, work.kind, context);
            const Extent from = translate({rest.from, rest.size}, Use::read, reader, context);
            const std::size_t size = std::min(to.size, from.size);
            if (size == 0) {
                return false;
            }
            translated.push_back({to.base, from.base, size});
            rest = {rest.to + size, rest.from + size, rest.size - size};
        }
    }
    check_independent(translated);
    shuffle(translated);
    for (const Copy& copy : translated) {
        perform(copy, work);
    }
    return true;
}

CUresult copy_batch_12080(CUdeviceptr* to, CUdeviceptr* from, std::size_t* sizes, std::size_t count,
                          CUmemcpyAttributes* attributes, std::size_t* starts,
                          std::size_t attribute_count, std::size_t* failed, CUstream stream)
{
    return call("cuMemcpyBatchAsync", Needs::context, [&] {
        *failed = SIZE_MAX;
        if (count == 0 || std::find(sizes, sizes + count, 0) != sizes + count) {
            breach("a batch is empty or has an empty member");
        }
        if (stream == nullptr || stream == CU_STREAM_LEGACY ||
            !are_valid(attributes, starts, attribute_count, count)) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        Work work;
        for (std::size_t index = 0; index < count; ++index) {
            work.copies.push_back({to[index], from[index], sizes[index]});
            if (!is_acceptable(work.copies.back())) {
                *failed = index;
                return CUDA_ERROR_INVALID_VALUE;
            }
        }
        submit(stream_of(stream), std::move(work));
        return CUDA_SUCCESS;
    });
}

}  // namespace zipc::fake_cuda

using namespace zipc::fake_cuda;

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream)
{
    return call("cuMemcpyAsync", Needs::context, [&] {
        return submit_copy({to, from, size}, stream);
    });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream)
{
    return call("cuMemcpyDtoDAsync", Needs::context, [&] {
        return submit_copy({to, from, size}, stream);
    });
}

CUresult cuMemcpyBatchAsync(CUdeviceptr* to, CUdeviceptr* from, std::size_t* sizes,
                            std::size_t count, CUmemcpyAttributes* attributes, std::size_t* starts,
                            std::size_t attribute_count, CUstream stream)
{
    std::size_t failed = 0;
    return copy_batch_12080(to, from, sizes, count, attributes, starts, attribute_count, &failed,
                            stream);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, std::size_t size)
{
    return call("cuMemcpyDtoH", Needs::context, [&] {
        return copy_and_wait({to_address(to), from, size});
    });
}

// From pageable memory it returns once it has taken the source, unless SYNC_MEMOPS is set.
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, std::size_t size)
{
    return call("cuMemcpyHtoD", Needs::context, [&] {
        const Copy copy{to, to_address(from), size};
        const Region* target = region_at(to);
        if (target == nullptr || target->kind == Kind::managed || target->synchronous_copies ||
            current_context()->synchronous_copies || region_at(copy.from) != nullptr || size == 0 ||
            !is_acceptable(copy)) {
            return copy_and_wait(copy);
        }
        submit(stream_of(nullptr), staged_work(Work::Kind::copy, to, from, size));
        return CUDA_SUCCESS;
    });
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                              unsigned flags)
{
    return call("cuStreamWriteValue32", Needs::context, [&] {
        const Region* region = region_at(address);
        if (region == nullptr || region->kind == Kind::managed ||
            region->kind == Kind::registered || address % sizeof(value) != 0 ||
            flags != CU_STREAM_WRITE_VALUE_DEFAULT) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        submit(stream_of(stream), staged_work(Work::Kind::store, address, &value, sizeof(value)));
        return CUDA_SUCCESS;
    });
}

CUresult cuModuleLoadData(CUmodule* handle, const void* image)
{
    return call("cuModuleLoadData", Needs::context, [&] {
        if (image == nullptr) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        *handle = driver().modules.add(std::make_shared<Module>(Module{current_context()}));
        return CUDA_SUCCESS;
    });
}

CUresult cuModuleUnload(CUmodule handle)
{
    return give_back("cuModuleUnload", Needs::context, [&] {
        const Module* module = driver().modules.at(handle).get();
        if (any_queued([&](const Work& work) { return work.module == module; })) {
            breach("a module was unloaded under its queued kernel");
        }
        driver().modules.remove(handle);
        return CUDA_SUCCESS;
    });
}

// A module has one function, so one handle serves for both.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name)
{
    return call("cuModuleGetFunction", Needs::context, [&] {
        if (driver().modules.at(module)->context != current_context()) {
            return CUDA_ERROR_INVALID_HANDLE;
        }
        if (std::strcmp(name, zipc::cuda::gather_kernel_name) != 0) {
            return CUDA_ERROR_NOT_FOUND;
        }
        *function = reinterpret_cast<CUfunction>(module);
        return CUDA_SUCCESS;
    });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z,
                        unsigned /*shared_bytes*/, CUstream handle, void** parameters, void** extra)
{
    constexpr unsigned max_threads = 1024;
    return call("cuLaunchKernel", Needs::context, [&] {
        const Module& module = *driver().modules.at(reinterpret_cast<CUmodule>(function));
        const auto stream = stream_of(handle);
        if (module.context != current_context() || stream->context != current_context()) {
            return CUDA_ERROR_INVALID_HANDLE;
        }
        if (blocks == 0 || threads == 0 || threads > max_threads || parameters == nullptr ||
            extra != nullptr) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        if (blocks > GatherList::capacity || grid_y != 1 || grid_z != 1 || block_y != 1 ||
            block_z != 1) {
            breach("the gather kernel takes one row of at most %u blocks", GatherList::capacity);
        }
        const GatherList list = *static_cast<const GatherList*>(parameters[0]);
        Work work;
        work.kind = Work::Kind::kernel;
        work.module = &module;
        work.threads = threads;
        for (const auto& piece : zipc::Span<const GatherList::Piece>{list.pieces, blocks}) {
            work.copies.push_back({piece.to, piece.from, piece.length});
        }
        submit(stream, std::move(work));
        return CUDA_SUCCESS;
    });
}
