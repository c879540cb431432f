// Before 1.22, UCX loads only the modules that it was built with. This library, in LD_PRELOAD,
// loads zipc when a program first asks UCX for its components. It does not depend on UCX or on the
// C++ runtime, so it is inert in every other program, and works with whichever UCX is loaded.

#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstring>

struct uct_component;

namespace {

using Status = signed char;  // ucs_status_t.
using QueryComponents = Status(uct_component***, unsigned*);
constexpr Status no_element = -12;

void load_module()
{
    Dl_info self{};
    ::dladdr(reinterpret_cast<void*>(&load_module), &self);
    const char* slash = std::strrchr(self.dli_fname, '/');
    std::array<char, PATH_MAX> path{};
    std::snprintf(path.data(), path.size(), "%.*s../ucx/libuct_zipc.so.0",
                  slash == nullptr ? 0 : static_cast<int>(slash + 1 - self.dli_fname),
                  self.dli_fname);
    if (::dlopen(path.data(), RTLD_LAZY | RTLD_LOCAL) == nullptr) {
        std::fprintf(stderr, "zipc: cannot load the module: %s; install it for this UCX\n",
                     ::dlerror());
    }
}

// Looks where the caller itself would have, which may be a UCX that was loaded privately.
QueryComponents* find_real(const void* caller, const QueryComponents* ours)
{
    constexpr const char* name = "uct_query_components";
    auto* real = reinterpret_cast<QueryComponents*>(::dlsym(RTLD_NEXT, name));
    Dl_info calling{};
    ::dladdr(caller, &calling);
    for (const char* library : {calling.dli_fname, "libuct.so.0"}) {
        if (real == nullptr || real == ours) {
            auto* handle = ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
            real = handle == nullptr ? nullptr
                                     : reinterpret_cast<QueryComponents*>(::dlsym(handle, name));
        }
    }
    return real == ours ? nullptr : real;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] Status uct_query_components(uct_component*** components,
                                                                      unsigned* count)
{
    QueryComponents* real = find_real(__builtin_return_address(0), uct_query_components);
    if (real == nullptr) {
        return no_element;
    }
    // A UCX under another name, as in a Python wheel, is left alone: the module would bring in a
    // second one. Loading again does nothing.
    if (::dlopen("libuct.so.0", RTLD_LAZY | RTLD_NOLOAD) != nullptr) {
        load_module();
    }
    return real(components, count);
}
