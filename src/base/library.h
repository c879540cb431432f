#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <memory>
#include <vector>

namespace zipc {

// A library that the process has loaded already. If it has not, nothing is found.
class LoadedLibrary {
public:
    explicit LoadedLibrary(const char* name) : handle_(::dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {}

    template <typename Symbol>
    [[nodiscard]] Symbol* find(const char* name) const noexcept
    {
        return handle_ ? reinterpret_cast<Symbol*>(::dlsym(handle_.get(), name)) : nullptr;
    }

    [[nodiscard]] void* handle() const noexcept { return handle_.get(); }

private:
    struct Close {
        void operator()(void* handle) const noexcept { ::dlclose(handle); }
    };

    std::unique_ptr<void, Close> handle_;
};

bool file_name_starts_with(const std::filesystem::path& file, const char* start);

// A process may hold several copies of UCX: a Python wheel brings its own, under hashed names.
std::vector<std::filesystem::path> loaded_libraries(const char* name_start);

}  // namespace zipc
