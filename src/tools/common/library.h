#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

// Finds a function by the name and type that its header gives it, after any macro that renames it.
#define ZIPC_QUOTE(name) #name
#define ZIPC_FIND(library, function) (library).find<decltype(function)>(ZIPC_QUOTE(function))

namespace zipc::tool {

// A shared library, which stays loaded: neither UCX nor the CUDA driver survives unloading.
class Library {
public:
    explicit Library(const std::string& file, int binding = RTLD_LAZY)
        : file_(file), handle_(::dlopen(file.c_str(), binding | RTLD_LOCAL))
    {
        if (handle_ == nullptr) {
            throw std::runtime_error(std::string("cannot load ") + ::dlerror());
        }
    }

    template <typename Function>
    [[nodiscard]] Function* find(const char* name) const
    {
        auto* function = reinterpret_cast<Function*>(::dlsym(handle_, name));
        if (function == nullptr) {
            throw std::runtime_error(file_ + " has no function " + name);
        }
        return function;
    }

    [[nodiscard]] void* handle() const { return handle_; }

private:
    std::string file_;
    void* handle_;
};

}  // namespace zipc::tool
