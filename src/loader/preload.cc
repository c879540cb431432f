// Before 1.22, UCX loads only the modules that it was built with. So 'zipc run' preloads this
// library, which loads the module when the program's UCX is first asked for its components. It does
// not depend on UCX or on the C++ runtime, so it is inert in every other program.

#include "loader/module_loader.h"

#include <array>
#include <cstddef>

struct uct_component;

namespace zipc::loader {
namespace {

using Status = signed char;  // ucs_status_t.
using QueryComponents = Status(uct_component***, unsigned*);
constexpr Status no_element = -12;

// A search can come back to this library, or to a copy of it.
bool is_in_ucx(QueryComponents* function) noexcept
{
    return function != nullptr &&
           FoundLibrary(path_holding(reinterpret_cast<void*>(function))).find("uct_md_open") !=
               nullptr;
}

// Looks where the caller itself would have, which may be a UCX that was loaded privately.
QueryComponents* find_real(const void* caller) noexcept
{
    constexpr const char* name = "uct_query_components";
    auto* real = reinterpret_cast<QueryComponents*>(::dlsym(RTLD_NEXT, name));
    for (const char* library : {path_holding(caller), "libuct.so.0"}) {
        if (!is_in_ucx(real)) {
            real = FoundLibrary(library).find<QueryComponents>(name);
        }
    }
    return is_in_ucx(real) ? real : nullptr;
}

// UCX warns of each UCX_ variable that no table of settings has read, and this one is meant for
// later releases. The structures are ucs_config_field_t and ucs_config_global_list_entry_t, with
// room to spare.
void read_plugin_path(const FoundLibrary& libuct, uct::Release release) noexcept
{
    struct Table {
        const char* name = "PLUGIN_PATH";
        const char* default_value = "";
        const char* description = "";
        std::size_t offset = 0;
        int (*read)(const char*, void*, const void*) = [](const char*, void*, const void*) {
            return 1;
        };
        std::array<void*, 2> write_and_clone{};
        void (*release)(void*, const void*) = [](void*, const void*) {};
        std::array<void*, 32> rest_and_end{};
    };
    struct Entry {
        const char* name;
        const char* prefix;
        Table* table;
        std::array<void*, 8> rest{};
    };
    constexpr const char* name = "ucs_config_parser_fill_opts";
    constexpr uct::Release first_with_entry{15};
    Table table;
    Entry entry{"", "", &table};
    char unused = 0;
    if (release >= first_with_entry) {
        libuct.find<Status(void*, Entry*, const char*, int)>(name)(&unused, &entry, "UCX_", 1);
    } else if (auto* fill =
                   libuct.find<Status(void*, Table*, const char*, const char*, int)>(name)) {
        fill(&unused, &table, "UCX_", nullptr, 1);
    }
}

}  // namespace

ZIPC_LOADER_EXPORT Status uct_query_components(uct_component*** components, unsigned* count)
{
    QueryComponents* real = find_real(__builtin_return_address(0));
    if (real == nullptr) {
        return no_element;
    }
    const FoundLibrary libuct(path_holding(reinterpret_cast<void*>(real)));
    const uct::Release release = uct::release_by_markers(libuct.handle());
    const bool has_plugin_path = release >= uct::first_with_plugin_path;
    if (!has_plugin_path) {
        read_plugin_path(libuct, release);
    }
    if (!has_plugin_path || !has_module(release)) {
        load_module(libuct, release);
    }
    return real(components, count);
}

}  // namespace zipc::loader
