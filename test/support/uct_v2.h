#pragma once

#include "uct/abi.h"

namespace zipc::abi {

// Exported, but declared only in a header that UCX does not install.
extern "C" {
ucs_status_t uct_iface_estimate_perf(uct_iface_h, PerfAttr*);
ucs_status_t uct_md_mem_dereg_v2(uct_md_h, const DeregParams*);
ucs_status_t uct_ep_query(uct_ep_h, void* attributes);
#if ZIPC_SINCE(16)
ucs_status_t uct_md_query_v2(uct_md_h, MdAttr*);
ucs_status_t uct_rkey_compare(uct_component_h, uct_rkey_t, uct_rkey_t, const CompareParams*, int*);
int uct_iface_is_reachable_v2(uct_iface_h, const ReachableParams*);
int uct_ep_is_connected(uct_ep_h, const ReachableParams*);
#else
ucs_status_t uct_md_mkey_pack_v2(uct_md_h, uct_mem_h, const PackParams*, void* key);
#endif
#if ZIPC_SINCE(22)
ucs_status_t uct_iface_query_v2(uct_iface_h, void* attributes);
ScatterGatherCall uct_ep_put_sgl_zcopy;
[[gnu::weak]] ScatterGatherCall uct_ep_get_sgl_zcopy;  // Null before 1.23.
[[gnu::weak]] ucs_status_t uct_ep_outstanding_purge(uct_ep_h, const void* parameters);
#endif
}

}  // namespace zipc::abi
