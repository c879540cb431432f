#include "uct/release.h"

#include "base/ids.h"
#include "base/library.h"
#include "uct/abi.h"

#include <optional>

namespace zipc::uct {
namespace {

// A function, because a program that names a variable of libuct gets a copy of its own.
const void* in_our_libuct() noexcept
{
    return reinterpret_cast<const void*>(&abi::uct_tl_register);
}

std::filesystem::path file_holding(const void* address)
{
    Dl_info holder{};
    return ::dladdr(address, &holder) == 0 ? "" : holder.dli_fname;
}

// The libucp above our libuct, if loaded, also knows the releases newer than the markers.
std::optional<Release> release_by_number()
{
    using GetVersion = void(unsigned* major, unsigned* minor, unsigned* patch);
    for (const std::filesystem::path& file : loaded_libraries("libucp")) {
        const LoadedLibrary ucp(file.c_str());
        auto* get_version = ucp.find<GetVersion>("ucp_get_version");
        if (get_version != nullptr && ucp.find<void>("uct_tl_register") == in_our_libuct()) {
            unsigned major = 0;
            unsigned minor = 0;
            unsigned patch = 0;
            get_version(&major, &minor, &patch);
            return Release{minor};
        }
    }
    return std::nullopt;
}

Release checked_release{UCT_VERNO_MINOR};
bool has_element_release = false;

}  // namespace

Outcome check_loaded_release()
{
    const LoadedLibrary libuct(file_holding(in_our_libuct()).c_str());
    const Release number = release_by_number().value_or(release_by_markers(libuct.handle()));
    const Release built = module_for(Release{UCT_VERNO_MINOR});
    if (module_for(number) != built) {
        return failure(UCS_ERR_UNSUPPORTED,
                       "this module was built for UCX 1.%llu and stays out of UCX 1.%llu; %s",
                       raw(built), raw(number),
                       number > markers.front().release
                           ? "use an older UCX, or a newer zipc"
                           : "rebuild it with --with-ucx set to that UCX");
    }
    if (is_snapshot(libuct.handle(), number)) {
        return failure(UCS_ERR_UNSUPPORTED, "%s", snapshot_refusal);
    }
    if (abi::uct_base_iface_t_class.size > sizeof(abi::BaseIface) ||
        abi::uct_base_ep_t_class.size > sizeof(abi::BaseEp)) {
        return failure(UCS_ERR_UNSUPPORTED,
                       "this UCX has larger base objects than release 1.%llu, so the module "
                       "stays out; use an unpatched UCX",
                       raw(number));
    }
    checked_release = release_by_markers(libuct.handle());
    has_element_release = libuct.find<void>("uct_md_mem_elem_release") != nullptr;
    return Done{};
}

Release loaded_release() noexcept
{
    return checked_release;
}

bool ucx_releases_device_elements() noexcept
{
    return has_element_release;
}

}  // namespace zipc::uct
