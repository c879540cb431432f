#pragma once

#include <dlfcn.h>

#include <array>

// How to tell UCX's releases apart. It needs neither UCX nor the C++ runtime, so that the tools can
// use it too.

namespace zipc::uct {

// The minor number.
enum class Release : unsigned {};

inline constexpr Release first_with_plugin_path{22};

// The release whose module serves this one.
constexpr Release module_for(Release release) noexcept
{
    return release == Release{23} ? Release{22} : release;
}

struct Marker {
    Release release;
    const char* symbol;
};

// libuct and libucs have no version call, so a release is known by a symbol that it introduced.
inline constexpr std::array markers{
    Marker{Release{23}, "uct_ep_get_sgl_zcopy"}, Marker{Release{22}, "uct_ep_put_sgl_zcopy"},
    Marker{Release{21}, "uct_md_mem_elem_pack"}, Marker{Release{20}, "uct_ep_get_device_ep"},
    Marker{Release{19}, "uct_rkey_unpack_v2"},   Marker{Release{18}, "uct_iface_fill_info_str_buf"},
    Marker{Release{17}, "uct_md_base_md_query"}, Marker{Release{16}, "uct_rkey_compare"},
    Marker{Release{15}, "ucs_numa_init"},        Marker{Release{14}, "uct_md_query_v2"},
    Marker{Release{13}, "uct_tl_register"},
};

// Each came with a change of layout, at a different time in the development of 1.23. A snapshot
// that has only one of them has the layout of no release.
inline bool is_snapshot(void* libuct, Release number) noexcept
{
    const bool has_gets = ::dlsym(libuct, "uct_ep_get_sgl_zcopy") != nullptr;
    const bool has_purge = ::dlsym(libuct, "uct_ep_outstanding_purge") != nullptr;
    return has_gets != has_purge || (number == Release{23} && !has_gets);
}

inline constexpr const char* snapshot_refusal =
    "this UCX is a development snapshot whose private ABI is neither 1.22's nor 1.23's, so the "
    "module stays out; use a released UCX";

// `libuct` is a handle from dlopen. A release that is too new looks like the newest.
inline Release release_by_markers(void* libuct) noexcept
{
    for (const Marker& marker : markers) {
        if (::dlsym(libuct, marker.symbol) != nullptr) {
            return marker.release;
        }
    }
    return Release{static_cast<unsigned>(markers.back().release) - 1};
}

}  // namespace zipc::uct
