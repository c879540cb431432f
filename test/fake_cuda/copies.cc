// Copies, stores of a value, and kernels.

#include "cuda/driver/gather.h"
#include "fake_cuda/driver.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace zipc::fake_cuda {
namespace {

using Kind = Region::Kind;
using cuda::GatherList;

enum class Use { read, write };

// The kernels that the fake can run, whatever the module holds. A function's handle is its module's
// plus its index here.
constexpr std::array<std::pair<std::string_view, Work::Kind>, 3> kernels{
    {{cuda::gather_kernel_name, Work::Kind::kernel},
     {"await", Work::Kind::spin},
     {"fail", Work::Kind::trap}}};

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

bool is_spinning(const Work& work)
{
    const Region* region = work.kind == Work::Kind::spin ? region_at(work.word) : nullptr;
    if (region == nullptr || driver().fault != CUDA_SUCCESS) {
        return false;
    }
    const std::byte* word = region->bytes + (work.word - region->extent.base);
    return __atomic_load_n(reinterpret_cast<const cuuint32_t*>(word), __ATOMIC_ACQUIRE) == 0;
}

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
        wait_for_spinning_kernels();
        *handle = driver().modules.add(std::make_shared<Module>(Module{current_context()}));
        return CUDA_SUCCESS;
    });
}

CUresult cuModuleUnload(CUmodule handle)
{
    return give_back("cuModuleUnload", Needs::context, [&] {
        wait_for_spinning_kernels();
        const Module* module = driver().modules.at(handle).get();
        if (any_queued([&](const Work& work) { return work.module == module; })) {
            breach("a module was unloaded under its queued kernel");
        }
        driver().modules.remove(handle);
        return CUDA_SUCCESS;
    });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name)
{
    return call("cuModuleGetFunction", Needs::context, [&] {
        if (driver().modules.at(module)->context != current_context()) {
            return CUDA_ERROR_INVALID_HANDLE;
        }
        for (std::size_t index = 0; index < kernels.size(); ++index) {
            if (kernels[index].first == name) {
                *function = reinterpret_cast<CUfunction>(to_address(module) + index);
                return CUDA_SUCCESS;
            }
        }
        return CUDA_ERROR_NOT_FOUND;
    });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z,
                        unsigned /*shared_bytes*/, CUstream handle, void** parameters, void** extra)
{
    constexpr unsigned max_threads = 1024;
    return call("cuLaunchKernel", Needs::context, [&] {
        const std::size_t index = to_address(function) % alignof(std::max_align_t);
        const Module& module =
            *driver().modules.at(reinterpret_cast<CUmodule>(to_address(function) - index));
        const auto stream = stream_of(handle);
        if (module.context != current_context() || stream->context != current_context()) {
            return CUDA_ERROR_INVALID_HANDLE;
        }
        if (blocks == 0 || threads == 0 || threads > max_threads || parameters == nullptr ||
            extra != nullptr) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        Work work;
        work.kind = kernels.at(index).second;
        work.module = &module;
        if (work.kind != Work::Kind::kernel) {
            work.word = *static_cast<const CUdeviceptr*>(parameters[0]);
            submit(stream, std::move(work));
            return CUDA_SUCCESS;
        }
        if (blocks > GatherList::capacity || grid_y != 1 || grid_z != 1 || block_y != 1 ||
            block_z != 1) {
            breach("the gather kernel takes one row of at most %u blocks", GatherList::capacity);
        }
        const GatherList list = *static_cast<const GatherList*>(parameters[0]);
        work.threads = threads;
        for (const auto& piece : zipc::Span<const GatherList::Piece>{list.pieces, blocks}) {
            work.copies.push_back({piece.to, piece.from, piece.length});
        }
        submit(stream, std::move(work));
        return CUDA_SUCCESS;
    });
}
