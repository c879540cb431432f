#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <type_traits>

namespace zipc::heap {

// dlsym allocates in some releases of glibc, and copes with being refused.
[[gnu::tls_model("initial-exec")]] inline thread_local volatile bool is_in_dlsym = false;

template <typename Function>
class Next;

// The function that the program would have called without this library: that of another preloaded
// one, or the C library's. It is looked up at the first call, which may precede all constructors.
template <typename Result, typename... Arguments>
class Next<Result(Arguments...)> {
public:
    constexpr explicit Next(const char* name) noexcept : name_(name) {}

    Result operator()(Arguments... arguments) noexcept
    {
        const Function function = function_.load(std::memory_order_relaxed);
        return function != nullptr ? function(arguments...) : first_call(arguments...);
    }

    // A first call from a signal handler, or under the loader's lock, could not look it up safely.
    void look_up() noexcept
    {
        if (!is_in_dlsym) {
            is_in_dlsym = true;
            function_ = reinterpret_cast<Function>(::dlsym(RTLD_NEXT, name_));
            is_in_dlsym = false;
        }
    }

private:
    using Function = Result (*)(Arguments...);

    [[gnu::cold, gnu::noinline]] Result first_call(Arguments... arguments) noexcept
    {
        look_up();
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

}  // namespace zipc::heap

// Marks what the library exports. All else is hidden.
#define ZIPC_INTERPOSE extern "C" [[gnu::visibility("default")]]
