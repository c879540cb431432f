#include "cuda/driver/submit.h"

#include "cuda/driver/gather.h"

namespace zipc::cuda {

Outcome queue_one_by_one(const Batch& batch, CUstream stream)
{
    for (const Copy& copy : batch.copies()) {
        if (Outcome queued = driver().copy(copy.to, copy.from, copy.length, stream); !queued) {
            return queued;
        }
    }
    return Done{};
}

Outcome queue_together(const Batch& batch, CUstream stream)
{
    const Driver& calls = driver();
    const std::size_t count = batch.copies().size();
    if (count == 1 ||
        (calls.copy_batch.unchecked == nullptr && calls.copy_batch_12_8.unchecked == nullptr)) {
        return queue_one_by_one(batch, stream);
    }
    std::vector<CUdeviceptr> to(count);
    std::vector<CUdeviceptr> from(count);
    std::vector<std::size_t> lengths(count);
    for (std::size_t index = 0; index < count; ++index) {
        to[index] = batch.copies()[index].to;
        from[index] = batch.copies()[index].from;
        lengths[index] = batch.copies()[index].length;
    }
    CUmemcpyAttributes for_all{};
    for_all.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    std::size_t first = 0;
    if (calls.copy_batch.unchecked != nullptr) {
        return calls.copy_batch(to.data(), from.data(), lengths.data(), count, &for_all, &first, 1,
                                stream);
    }
    std::size_t failed_index = 0;
    return calls.copy_batch_12_8(to.data(), from.data(), lengths.data(), count, &for_all, &first, 1,
                                 &failed_index, stream);
}

bool suits_the_kernel(const Batch& batch) noexcept
{
    constexpr std::size_t fewest = 8;
    return batch.copies().size() >= fewest &&
           BatchRule::size_class_of(batch.longest()) == BatchRule::SizeClass::small;
}

Outcome queue_as_kernel(const Batch& batch, CUstream stream, CUfunction kernel)
{
    const std::vector<Copy>& copies = batch.copies();
    GatherList list{};
    void* parameter = &list;
    for (std::size_t first = 0; first < copies.size(); first += GatherList::capacity) {
        const unsigned count = std::min<std::size_t>(GatherList::capacity, copies.size() - first);
        for (unsigned index = 0; index < count; ++index) {
            const Copy& copy = copies[first + index];
            list.pieces[index] = {copy.to, copy.from, copy.length};
        }
        Outcome launched = driver().launch(kernel, count, 1, 1, GatherList::threads_per_block, 1, 1,
                                           0, stream, &parameter, nullptr);
        if (!launched) {
            return launched;
        }
    }
    return Done{};
}

Outcome copy_and_wait(Copy copy)
{
    const RelaxedCapture relaxed;
    CUstream stream = nullptr;
    if (Outcome created = driver().stream_create(&stream, CU_STREAM_NON_BLOCKING); !created) {
        return created;
    }
    Outcome outcome = driver().copy(copy.to, copy.from, copy.length, stream);
    if (outcome && !driver().stream_synchronize(stream)) {
        // The caller's buffer goes next, so one call's failure must not leave the copy running.
        outcome = driver().stream_synchronize(stream);
    }
    driver().stream_destroy.unchecked(stream);
    return outcome;
}

}  // namespace zipc::cuda
