// The calls by which a program changes the mappings of its blocks.
//
// UCX and Open MPI patch the code of these functions in the C library, in order to see its own
// calls too, and they find that code by dlsym. So the ones here are exported only under the version
// that programs are linked against, and not as the default: dlsym passes them over.

#include "heap/heap.h"
#include "heap/kernel.h"
#include "heap/next.h"

#include <cstdarg>

#if defined(__x86_64__)
#define ZIPC_FIRST_GLIBC "GLIBC_2.2.5"
#else
#define ZIPC_FIRST_GLIBC "GLIBC_2.17"
#endif

namespace zipc::heap {
namespace {

// Empty where the kernel will refuse the call.
Range range_of(const void* start, std::size_t length) noexcept
{
    const Range range{address_of(start), round_up(length, page_size())};
    return raw(range.base) % page_size() == 0 && range.base < range.end() ? range : Range{};
}

// What has the same effect on shared memory as the advice has on private memory.
int for_shared_memory(int advice) noexcept
{
    switch (advice) {
    case MADV_DONTNEED:
    case MADV_FREE:
        return MADV_REMOVE;
    case kernel::advice_wipe_on_fork:
        return kernel::advice_keep_on_fork;  // The snapshot does the wiping.
    default:
        return advice;
    }
}

int advise(Range range, int advice) noexcept
{
    return range.length == 0
               ? 0
               : next_madvise(reinterpret_cast<std::byte*>(raw(range.base)), range.length, advice);
}

}  // namespace

ZIPC_INTERPOSE int zipc_madvise(void* start, std::size_t length, int advice) noexcept
{
    Heap& heap = Heap::instance();
    Range rest = range_of(start, length);
    if (advice != MADV_DONTNEED) {
        heap.note_advice(rest, advice);
    }
    const int shared_advice = for_shared_memory(advice);
    if (shared_advice == advice || rest.length == 0) {
        return next_madvise(start, length, advice);
    }
    while (rest.length != 0) {
        const Range shared = heap.first_shared_in(rest);
        if (advise({rest.base, shared.base - rest.base}, advice) != 0 ||
            advise(shared, shared_advice) != 0) {
            return -1;
        }
        rest = {shared.end(), rest.end() - shared.end()};
    }
    return 0;
}
__asm__(".symver zipc_madvise, madvise@" ZIPC_FIRST_GLIBC);

ZIPC_INTERPOSE int zipc_mprotect(void* start, std::size_t length, int protection) noexcept
{
    Heap::instance().note_alteration(range_of(start, length));
    return next_mprotect(start, length, protection);
}
__asm__(".symver zipc_mprotect, mprotect@" ZIPC_FIRST_GLIBC);

ZIPC_INTERPOSE void* zipc_mmap(void* start, std::size_t length, int protection, int flags, int file,
                               off_t offset) noexcept
{
    void* mapped = next_mmap(start, length, protection, flags, file, offset);
    if ((flags & MAP_FIXED) != 0 && mapped != MAP_FAILED) {
        Heap::instance().note_remapping(range_of(start, length));
    }
    return mapped;
}
__asm__(".symver zipc_mmap, mmap@" ZIPC_FIRST_GLIBC);

ZIPC_INTERPOSE void* zipc_mmap64(void* start, std::size_t length, int protection, int flags,
                                 int file, off_t offset) noexcept
{
    return zipc_mmap(start, length, protection, flags, file, offset);
}
__asm__(".symver zipc_mmap64, mmap64@" ZIPC_FIRST_GLIBC);

ZIPC_INTERPOSE int zipc_munmap(void* start, std::size_t length) noexcept
{
    Heap::instance().note_remapping(range_of(start, length));
    return next_munmap(start, length);
}
__asm__(".symver zipc_munmap, munmap@" ZIPC_FIRST_GLIBC);

ZIPC_INTERPOSE void* zipc_mremap(void* start, std::size_t length, std::size_t new_length, int flags,
                                 ...) noexcept
{
    constexpr int keeps_old_mapping = 4;  // MREMAP_DONTUNMAP, which takes an address too.
    std::va_list more;
    va_start(more, flags);
    void* target =
        (flags & (MREMAP_FIXED | keeps_old_mapping)) != 0 ? va_arg(more, void*) : nullptr;
    va_end(more);
    void* moved = next_mremap(start, length, new_length, flags, target);
    if ((flags & MREMAP_FIXED) != 0 && moved != MAP_FAILED) {
        Heap::instance().note_remapping(range_of(target, new_length));
    }
    return moved;
}
__asm__(".symver zipc_mremap, mremap@" ZIPC_FIRST_GLIBC);

}  // namespace zipc::heap
