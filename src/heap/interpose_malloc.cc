// malloc and its family. Large blocks come from the shared heap, and all others from the next
// allocator. C++'s new, Fortran's allocate, NumPy and PyTorch all end up here.

#include "heap/heap.h"
#include "heap/kernel.h"
#include "heap/next.h"

#include <malloc.h>
#include <sys/resource.h>

#include <cstdlib>
#include <cstring>

namespace zipc::heap {
namespace {

std::atomic<bool> has_freed_null{false};

bool is_large(std::size_t size) noexcept
{
    return unlikely(Heap::instance().is_large(size));
}

// The heap's blocks start on a page, and few others do.
bool may_be_shared(const void* pointer) noexcept
{
    return unlikely(raw(address_of(pointer)) % (4 * KiB) == 0);
}

bool is_power_of_two(std::size_t number) noexcept
{
    return __builtin_popcountll(number) == 1;
}

// Under a limit on address space, the segments' unused parts may be what stands in the way.
[[gnu::cold, gnu::noinline]] bool make_room() noexcept
{
    rlimit limit{};
    return ::getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
           Heap::instance().close_segments();
}

template <typename Allocate>
void* ordinary(const Allocate& allocate) noexcept
{
    void* block = allocate();
    return likely(block != nullptr) || !make_room() ? block : allocate();
}

template <typename Allocate>
void* shared_or(Heap::Request request, const Allocate& allocate) noexcept
{
    void* block = is_large(request.size) && is_power_of_two(request.alignment)
                      ? Heap::instance().allocate(request)
                      : nullptr;
    return block != nullptr ? block : ordinary(allocate);
}

[[gnu::noinline]] void free_aligned(void* block) noexcept
{
    if (block == nullptr) {
        if (!has_freed_null.load(std::memory_order_relaxed)) {
            has_freed_null = true;
        }
    } else if (!Heap::instance().free(static_cast<std::byte*>(block))) {
        next_free(block);
    }
}

void free_block(void* block) noexcept
{
    may_be_shared(block) ? free_aligned(block) : next_free(block);
}

// glibc moves a large block without copying it. A copy leaves room to grow, so that the time for
// growing by small steps stays linear.
[[gnu::noinline]] void* reallocate(void* block, std::size_t size) noexcept
{
    Heap& heap = Heap::instance();
    auto* old = static_cast<std::byte*>(block);
    const std::size_t shared_size = may_be_shared(block) ? heap.usable_size(old) : 0;
    if (shared_size != 0 && size == 0) {
        heap.free(old);
        return nullptr;
    }
    if (shared_size != 0 && is_large(size) && heap.resize_in_place(old, size)) {
        return block;
    }
    const std::size_t old_size = shared_size != 0 ? shared_size : next_usable_size(block);
    void* moved = is_large(size) ? heap.allocate({size, 1, false, size / 4}) : nullptr;
    if (moved == nullptr && shared_size == 0) {
        return ordinary([=] { return next_realloc(block, size); });
    }
    moved = moved != nullptr ? moved : ordinary([=] { return next_malloc(size); });
    if (moved == nullptr) {
        return size <= old_size ? block : nullptr;
    }
    std::memcpy(moved, block, std::min(size, old_size));
    free_block(block);
    return moved;
}

// A sanitizer, or the program itself, may define free ahead of this library.
bool frees_come_here() noexcept
{
    has_freed_null = false;
    reinterpret_cast<void (*)(void*)>(::dlsym(RTLD_DEFAULT, "free"))(nullptr);
    return has_freed_null;
}

[[gnu::constructor]] void start_heap() noexcept
{
    const kernel::ErrnoKeeper keeps_errno;
    look_up_next_functions();
    const Settings settings = Settings::from_environment();
    if (!frees_come_here()) {
        complain(
            "%s goes without the shared heap, because it or a library that is preloaded "
            "earlier defines malloc; link that allocator dynamically, or preload it later",
            program_invocation_short_name);
        return;
    }
    // A page of a file is counted only when it is touched, and the failure is then a SIGBUS.
    Heap::instance().start(settings, settings.has_strict_accounting
                                         ? "shared memory escapes strict accounting; set "
                                           "vm.overcommit_memory to 0"
                                         : nullptr);
}

}  // namespace

ZIPC_INTERPOSE void* malloc(std::size_t size) noexcept
{
    return shared_or({size}, [=] { return next_malloc(size); });
}

ZIPC_INTERPOSE void* calloc(std::size_t count, std::size_t size) noexcept
{
    std::size_t total = 0;
    return shared_or({__builtin_mul_overflow(count, size, &total) ? 0 : total, 1, true},
                     [=] { return next_calloc(count, size); });
}

ZIPC_INTERPOSE void* realloc(void* block, std::size_t size) noexcept
{
    if (block == nullptr) {
        return shared_or({size}, [=] { return next_realloc(nullptr, size); });
    }
    if (may_be_shared(block) || is_large(size)) {
        return reallocate(block, size);
    }
    // With a size of 0, null is no failure.
    return size == 0 ? next_realloc(block, 0) : ordinary([=] { return next_realloc(block, size); });
}

ZIPC_INTERPOSE void* reallocarray(void* block, std::size_t count, std::size_t size) noexcept
{
    std::size_t total = 0;
    if (__builtin_mul_overflow(count, size, &total)) {
        errno = ENOMEM;
        return nullptr;
    }
    return ::realloc(block, total);
}

ZIPC_INTERPOSE void* memalign(std::size_t alignment, std::size_t size) noexcept
{
    return shared_or({size, alignment}, [=] { return next_memalign(alignment, size); });
}

ZIPC_INTERPOSE void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept
{
    return shared_or({size, alignment}, [=] { return next_aligned_alloc(alignment, size); });
}

ZIPC_INTERPOSE int posix_memalign(void** result, std::size_t alignment, std::size_t size) noexcept
{
    int code = 0;
    void* block = shared_or({size, alignment < sizeof(void*) ? 0 : alignment}, [&] {
        void* next = nullptr;
        code = next_posix_memalign(&next, alignment, size);
        return next;
    });
    if (code == 0) {
        *result = block;
    }
    return code;
}

ZIPC_INTERPOSE void* valloc(std::size_t size) noexcept
{
    return shared_or({size}, [=] { return next_valloc(size); });
}

ZIPC_INTERPOSE void* pvalloc(std::size_t size) noexcept
{
    return ::valloc(std::max(size, round_up(size, page_size())));
}

ZIPC_INTERPOSE void free(void* block) noexcept
{
    free_block(block);
}

ZIPC_INTERPOSE void free_sized(void* block, std::size_t /*size*/) noexcept
{
    ::free(block);
}

ZIPC_INTERPOSE void free_aligned_sized(void* block, std::size_t /*alignment*/,
                                       std::size_t /*size*/) noexcept
{
    ::free(block);
}

ZIPC_INTERPOSE std::size_t malloc_usable_size(void* block) noexcept
{
    const std::size_t size =
        may_be_shared(block) ? Heap::instance().usable_size(static_cast<std::byte*>(block)) : 0;
    return size != 0 ? size : next_usable_size(block);
}

ZIPC_INTERPOSE int malloc_trim(std::size_t padding) noexcept
{
    const bool had_some = Heap::instance().trim();
    return next_trim(padding) != 0 || had_some ? 1 : 0;
}

ZIPC_INTERPOSE const SharedHeap zipc_shared_heap_v1{
    [](Range range) noexcept { return Heap::instance().segment_holding(range); },
    []() noexcept { return Heap::instance().usage(); },
    [](Range range) noexcept { Heap::instance().note_advice(range, MADV_DONTNEED); },
    [](Range range) noexcept { Heap::instance().note_remapping(range); }};

}  // namespace zipc::heap
