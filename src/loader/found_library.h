#pragma once

#include <dlfcn.h>

#include <cstring>

namespace zipc::loader {

// The path of the loaded file that holds an address. Empty if there is none.
inline const char* path_holding(const void* address) noexcept
{
    Dl_info holder{};
    return ::dladdr(address, &holder) != 0 ? holder.dli_fname : "";
}

inline const char* file_name_of(const char* path) noexcept
{
    const char* slash = std::strrchr(path, '/');
    return slash != nullptr ? slash + 1 : path;
}

// A library that the process has loaded already, and that then stays loaded.
class FoundLibrary {
public:
    explicit FoundLibrary(const char* path) noexcept
        : path_(path), handle_(::dlopen(path, RTLD_LAZY | RTLD_NOLOAD))
    {
    }

    // In this library or in those that it needs.
    template <typename Symbol = void>
    [[nodiscard]] Symbol* find(const char* name) const noexcept
    {
        return handle_ != nullptr ? reinterpret_cast<Symbol*>(::dlsym(handle_, name)) : nullptr;
    }

    [[nodiscard]] const char* name() const noexcept { return file_name_of(path_); }
    [[nodiscard]] void* handle() const noexcept { return handle_; }

private:
    const char* path_;
    void* handle_;
};

}  // namespace zipc::loader
