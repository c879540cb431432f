#include "uct/release.h"

#include "uct/abi.h"

#include <dlfcn.h>

#include <memory>

namespace zipc::uct {
namespace {

struct Marker {
    unsigned minor;
    const char* symbol;
};

// libuct and libucs have no version call, so a release is known by a symbol that it introduced.
constexpr std::array markers{Marker{22, "uct_ep_put_sgl_zcopy"},
                             Marker{21, "uct_md_mem_elem_pack"},
                             Marker{20, "uct_ep_get_device_ep"},
                             Marker{19, "uct_rkey_unpack_v2"},
                             Marker{18, "uct_iface_fill_info_str_buf"},
                             Marker{17, "uct_md_base_md_query"},
                             Marker{16, "uct_rkey_compare"},
                             Marker{15, "ucs_numa_init"},
                             Marker{14, "uct_md_query_v2"},
                             Marker{13, "uct_tl_register"}};

struct CloseLibrary {
    void operator()(void* handle) const noexcept { ::dlclose(handle); }
};

// A loaded library, or null.
class Library {
public:
    explicit Library(const char* name) : handle_(::dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {}

    template <typename Function>
    [[nodiscard]] Function* find(const char* symbol) const noexcept
    {
        return handle_ ? reinterpret_cast<Function*>(::dlsym(handle_.get(), symbol)) : nullptr;
    }

private:
    std::unique_ptr<void, CloseLibrary> handle_;
};

unsigned loaded_minor()
{
    // libucp, where it is loaded, also knows the releases that are newer than this list.
    using GetVersion = void(unsigned* major, unsigned* minor, unsigned* patch);
    const Library ucp("libucp.so.0");
    if (auto* get_version = ucp.find<GetVersion>("ucp_get_version")) {
        unsigned major = 0;
        unsigned minor = 0;
        unsigned patch = 0;
        get_version(&major, &minor, &patch);
        return minor;
    }
    Dl_info bound_to{};
    ::dladdr(&abi::uct_base_iface_t_class, &bound_to);
    const Library uct(bound_to.dli_fname);
    for (const Marker& marker : markers) {
        if (uct.find<void()>(marker.symbol) != nullptr) {
            return marker.minor;
        }
    }
    return markers.back().minor - 1;
}

}  // namespace

Outcome check_loaded_release()
{
    const unsigned minor = loaded_minor();
    if (minor != UCT_VERNO_MINOR) {
        return failure(UCS_ERR_UNSUPPORTED,
                       "this module was built for UCX 1.%d and stays out of UCX 1.%u; "
                       "rebuild it with --with-ucx set to that UCX",
                       UCT_VERNO_MINOR, minor);
    }
    if (abi::uct_base_iface_t_class.size > sizeof(abi::BaseIface) ||
        abi::uct_base_ep_t_class.size > sizeof(abi::BaseEp)) {
        return failure(UCS_ERR_UNSUPPORTED,
                       "this UCX has larger base objects than release 1.%u, so the module stays "
                       "out; use an unpatched UCX",
                       minor);
    }
    return Done{};
}

}  // namespace zipc::uct
