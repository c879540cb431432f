#pragma once

// The functions that the program would have called without this library: those of another preloaded
// one, or the C library's.

#include <dlfcn.h>
#include <pthread.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <type_traits>

namespace zipc::heap {

// All are looked up at the first call of any, which may precede every constructor. A later dlsym
// could come from a signal handler, or from inside dlerror, whose message it would free.
inline void look_up_next_functions() noexcept;

template <typename Function>
class Next;

template <typename Result, typename... Arguments>
class Next<Result(Arguments...)> {
public:
    constexpr explicit Next(const char* name) noexcept : name_(name) {}

    Result operator()(Arguments... arguments) noexcept
    {
        const Function function = function_.load(std::memory_order_relaxed);
        return function != nullptr ? function(arguments...) : first_call(arguments...);
    }

    void look_up() noexcept { function_ = reinterpret_cast<Function>(::dlsym(RTLD_NEXT, name_)); }

private:
    using Function = Result (*)(Arguments...);

    [[gnu::cold, gnu::noinline]] Result first_call(Arguments... arguments) noexcept
    {
        look_up_next_functions();
        if (const Function function = function_) {
            return function(arguments...);
        }
        errno = ENOMEM;
        if constexpr (std::is_same_v<Result, int>) {
            return -1;
        } else {
            return Result();
        }
    }

    const char* const name_;
    std::atomic<Function> function_{nullptr};
};

using ForkHandler = void (*)();

inline Next<void*(std::size_t)> next_malloc("malloc");
inline Next<void*(std::size_t, std::size_t)> next_calloc("calloc");
inline Next<void*(void*, std::size_t)> next_realloc("realloc");
inline Next<void*(std::size_t, std::size_t)> next_memalign("memalign");
inline Next<void*(std::size_t, std::size_t)> next_aligned_alloc("aligned_alloc");
inline Next<int(void**, std::size_t, std::size_t)> next_posix_memalign("posix_memalign");
inline Next<void*(std::size_t)> next_valloc("valloc");
inline Next<void(void*)> next_free("free");
inline Next<std::size_t(void*)> next_usable_size("malloc_usable_size");
inline Next<int(std::size_t)> next_trim("malloc_trim");
inline Next<void*(void*, std::size_t, int, int, int, off_t)> next_mmap("mmap");
inline Next<void*(void*, std::size_t, std::size_t, int, void*)> next_mremap("mremap");
inline Next<int(void*, std::size_t)> next_munmap("munmap");
inline Next<int(void*, std::size_t, int)> next_mprotect("mprotect");
inline Next<int(void*, std::size_t, int)> next_madvise("madvise");
inline Next<int(ForkHandler, ForkHandler, ForkHandler, void*)> next_register_atfork(
    "__register_atfork");
inline Next<int(pthread_attr_t*, void*, std::size_t)> next_attr_setstack("pthread_attr_setstack");

// dlsym allocates in some releases of glibc, and copes with being refused.
[[gnu::tls_model("initial-exec")]] inline thread_local volatile bool is_in_dlsym = false;

inline void look_up_next_functions() noexcept
{
    if (is_in_dlsym) {
        return;
    }
    is_in_dlsym = true;
    [](auto&... functions) { (functions.look_up(), ...); }(
        next_malloc, next_calloc, next_realloc, next_free, next_memalign, next_aligned_alloc,
        next_posix_memalign, next_valloc, next_usable_size, next_trim, next_mmap, next_mremap,
        next_munmap, next_mprotect, next_madvise, next_register_atfork, next_attr_setstack);
    is_in_dlsym = false;
}

}  // namespace zipc::heap

// Marks what the library exports. All else is hidden.
#define ZIPC_INTERPOSE extern "C" [[gnu::visibility("default")]]
