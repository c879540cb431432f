// From 1.22, UCX loads the modules on its plugin path whose names end as that of its libucs does. A
// Python wheel's ends in ".so" or ".so.0.0.0", and under those names it finds this library.

#include "loader/module_loader.h"

#include <link.h>

#include <array>

namespace zipc::loader {
namespace {

struct Libucts {
    std::array<const char*, 16> paths{};
    std::size_t count = 0;
};

Libucts loaded_libucts() noexcept
{
    Libucts found;
    ::dl_iterate_phdr(
        [](dl_phdr_info* object, std::size_t, void* result) {
            auto& [paths, count] = *static_cast<Libucts*>(result);
            const char* name = file_name_of(object->dlpi_name);
            if (count < paths.size() && std::strncmp(name, "libuct", 6) == 0 && name[6] != '_') {
                paths[count++] = object->dlpi_name;
            }
            return 0;
        },
        &found);
    return found;
}

}  // namespace

// Each UCX of the process calls it from its libucs, whereas a constructor would run only once.
ZIPC_LOADER_EXPORT signed char ucs_module_global_init()
{
    const char* libucs = path_holding(__builtin_return_address(0));
    const Libucts found = loaded_libucts();
    for (std::size_t index = 0; index < found.count; ++index) {
        const FoundLibrary libuct(found.paths[index]);
        if (path_holding(libuct.find("ucs_load_modules")) == libucs) {
            load_module(libuct, uct::release_by_markers(libuct.handle()));
        }
    }
    return 0;
}

}  // namespace zipc::loader
