// Before 1.22, UCX loads only the modules that it was built with. This library, in LD_PRELOAD,
// loads the module for the program's UCX when that is first asked for its components. It does not
// depend on UCX or on the C++ runtime, so it is inert in every other program.

#include "uct/releases.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstring>

struct uct_component;

namespace {

using Status = signed char;  // ucs_status_t.
using QueryComponents = Status(uct_component***, unsigned*);
constexpr Status no_element = -12;

void load_module(zipc::uct::Release release)
{
    const auto minor = static_cast<unsigned>(release);
    Dl_info self{};
    ::dladdr(reinterpret_cast<void*>(&load_module), &self);
    const char* slash = std::strrchr(self.dli_fname, '/');
    std::array<char, PATH_MAX> path{};
    std::snprintf(path.data(), path.size(), "%.*sucx-1.%u/libuct_zipc.so.0",
                  slash == nullptr ? 0 : static_cast<int>(slash + 1 - self.dli_fname),
                  self.dli_fname, static_cast<unsigned>(zipc::uct::module_for(release)));
    const bool was_loaded = release < zipc::uct::first_with_plugin_path &&
                            ::dlopen(path.data(), RTLD_LAZY | RTLD_LOCAL) != nullptr;
    const bool exists = ::access(path.data(), F_OK) == 0;
    if (was_loaded || (exists && release >= zipc::uct::first_with_plugin_path)) {
        return;
    }
    if (static std::atomic<bool> has_complained{false}; !has_complained.exchange(true)) {
        std::fprintf(stderr,
                     "zipc: this program's UCX 1.%u goes without zipc: %s; build zipc with "
                     "--with-ucx for it into the same prefix\n",
                     minor, exists ? ::dlerror() : "there is no module for it");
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
    if (auto* libuct = ::dlopen("libuct.so.0", RTLD_LAZY | RTLD_NOLOAD)) {
        load_module(zipc::uct::release_by_markers(libuct));
    }
    return real(components, count);
}
