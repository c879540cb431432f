#pragma once

// The structures that UCX shares with its transports but does not install headers for. Each
// ZIPC_SINCE marks the release that brought a change. One module serves 1.22 and 1.23, whose public
// headers agree, so what differs between those two is chosen at run time: see loaded_release().
// contrib/check-abi.sh compares this file with a UCX source tree.

#include <ucm/api/ucm.h>
#include <ucs/config/parser.h>
#include <ucs/type/class.h>
#include <uct/api/uct.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#define ZIPC_SINCE(minor) (UCT_VERNO_MINOR >= (minor))
#define ZIPC_ONLY_IN(minor) (UCT_VERNO_MINOR == (minor))

// 1.21 dropped it again.
#define ZIPC_HAS_IFACE_QUERY_V2 (ZIPC_ONLY_IN(20) || ZIPC_SINCE(22))

#if UCT_VERNO_MAJOR != 1 || !ZIPC_SINCE(13) || ZIPC_SINCE(24)
#error "zipc does not know the private ABI of this UCX release; see docs/ucx-releases.md"
#endif

namespace zipc::abi {

struct Component;
struct MdOps;

// A slot that zipc fills with a stub, whatever its real arguments are.
using UnusedSlot = ucs_status_t (*)();

struct Md {
    const MdOps* ops;
    Component* component;
};

#if ZIPC_SINCE(14)
struct MdAttr {
    std::uint64_t field_mask;
    struct {
        std::uint64_t max_alloc;
        std::size_t max_reg;
        std::uint64_t flags;
        std::uint64_t reg_mem_types;
#if ZIPC_SINCE(15)
        std::uint64_t reg_nonblock_mem_types;
#endif
        std::uint64_t cache_mem_types;
#if ZIPC_SINCE(18)
        std::uint64_t gva_mem_types;
#endif
        std::uint64_t detect_mem_types;
        std::uint64_t alloc_mem_types;
        std::uint64_t access_mem_types;
        std::uint64_t dmabuf_mem_types;
    } cap;  // Flat in UCX; grouped here to read like the public uct_md_attr_t.
    ucs_linear_func_t reg_cost;
    std::array<char, UCT_COMPONENT_NAME_MAX> component_name;
    std::size_t rkey_packed_size;
    ucs_cpu_set_t local_cpus;
    std::size_t exported_mkey_packed_size;
    std::array<char, 256> global_id;
#if ZIPC_SINCE(16)
    std::size_t reg_alignment;
#endif
#if ZIPC_SINCE(22)
    std::uint8_t required_mem_flags;
#endif
};

struct RegParams;
using RegOptions = const RegParams*;
#else
using MdAttr = uct_md_attr_t;
using RegOptions = unsigned;
#endif

#if ZIPC_SINCE(15)
constexpr std::uint64_t invalidation_flags = UCT_MD_FLAG_INVALIDATE | UCS_BIT(11) | UCS_BIT(12);
#else
constexpr std::uint64_t invalidation_flags = UCT_MD_FLAG_INVALIDATE;
#endif

// These UCPs abort the process if the call of a get fails, and so emulate gets in peer-failure
// mode.
constexpr bool ucp_cannot_fail_gets = ZIPC_SINCE(16) && !ZIPC_SINCE(19);

// Before 1.18, cuda_ipc unpacks every key with the memory domain that was opened last, even after
// that one has been closed.
constexpr bool cuda_ipc_keeps_its_last_domain = !ZIPC_SINCE(18);

constexpr unsigned ucp_emulated_get_id = 18;

// The ids of the messages in which UCP emulates a put, a get and an atomic, as a set of bits.
constexpr std::uint32_t ucp_emulation_ids = 1U << 17U | 1U << ucp_emulated_get_id | 1U << 20U;

// From 1.16 to 1.21, UCP's older protocols read a local handle for every zero-copy put and get, and
// crash unless the domain has asked for one.
constexpr bool ucp_reads_every_handle = ZIPC_SINCE(16) && !ZIPC_SINCE(22);

// Before 1.16, UCP ignores our estimates. It sends every get the slower, zero-copy way, unless the
// domain asks for local handles. The cost of one then sets that threshold, and that of rendezvous.
constexpr bool ucp_goes_by_registration_cost = !ZIPC_SINCE(16);

struct DeregParams {
    enum Field : std::uint64_t { has_memh = 1U << 0U, has_flags = 1U << 1U, has_comp = 1U << 2U };
    static constexpr unsigned invalidate = 1U << 0U;

    std::uint64_t field_mask;
    unsigned flags;
    uct_mem_h memh;
    uct_completion_t* comp;
};

struct PackParams {
    static constexpr std::uint64_t has_flags = 1U << 0U;
    static constexpr unsigned invalidate_rma = 1U << 0U;
    static constexpr unsigned invalidate_amo = ZIPC_SINCE(15) ? 1U << 1U : 0;

    std::uint64_t field_mask;
    unsigned flags;
};

// What a kernel needs in order to reach a key's memory. It is a union in UCX; this is the member
// that goes with DeviceEndpoint.
struct DeviceElement {
    std::ptrdiff_t mapped_offset;  // The local address minus the remote one.
};

// Lies in GPU memory. Kernels choose their code by its byte, and have code only for UCX's own
// transports. That of cuda_ipc loads and stores through a mapping, which suits any mapping.
struct DeviceEndpoint {
    static constexpr std::uint8_t cuda_ipc = 1;

    std::uint8_t transport;
};

struct MdOps {
    void (*close)(Md*);
    ucs_status_t (*query)(Md*, MdAttr*);
    ucs_status_t (*mem_alloc)(Md*, std::size_t* length, void** address, ucs_memory_type_t,
#if ZIPC_SINCE(19)
                              ucs_sys_device_t,
#endif
                              unsigned flags, const char* name, uct_mem_h*);
    ucs_status_t (*mem_free)(Md*, uct_mem_h);
    UnusedSlot mem_advise;
    ucs_status_t (*mem_reg)(Md*, void* address, std::size_t length, RegOptions, uct_mem_h*);
    ucs_status_t (*mem_dereg)(Md*, const DeregParams*);
    UnusedSlot mem_query;
    ucs_status_t (*mkey_pack)(Md*, uct_mem_h,
#if ZIPC_SINCE(16)
                              void* address, std::size_t length,
#endif
                              const PackParams*, void* key);
#if ZIPC_SINCE(14)
    UnusedSlot mem_attach;
#endif
#if !ZIPC_SINCE(16)
    int (*is_sockaddr_accessible)();
#endif
    UnusedSlot detect_memory_type;
#if ZIPC_ONLY_IN(21)
    UnusedSlot mem_elem_pack;
#elif ZIPC_SINCE(22)
    union {
        ucs_status_t (*mem_elem_pack_1_22)(Md*, uct_mem_h, uct_rkey_t, DeviceElement*);
        ucs_status_t (*mem_elem_pack)(Md*, uct_mem_h, uct_rkey_t, DeviceElement*, void** handle);
    };
    void (*mem_elem_release)(Md*, void* handle);  // See ucx_releases_device_elements().
#endif
};

struct UnpackParams {
    static constexpr std::uint64_t has_sys_device = 1U << 0U;

    std::uint64_t field_mask;
    ucs_sys_device_t sys_device;
};

struct CompareParams {
    std::uint64_t field_mask;
};

struct Component {
    std::array<char, UCT_COMPONENT_NAME_MAX> name;
    ucs_status_t (*query_md_resources)(Component*, uct_md_resource_desc_t**, unsigned* count);
    ucs_status_t (*md_open)(Component*, const char* name, const void* config, Md**);
    UnusedSlot cm_open;
    ucs_status_t (*rkey_unpack)(Component*, const void* key,
#if ZIPC_SINCE(19)
                                const UnpackParams*,
#endif
                                uct_rkey_t*, void** handle);
    ucs_status_t (*rkey_ptr)(Component*, uct_rkey_t, void* handle, std::uint64_t remote, void**);
    ucs_status_t (*rkey_release)(Component*, uct_rkey_t, void* handle);
#if ZIPC_SINCE(16)
    ucs_status_t (*rkey_compare)(Component*, uct_rkey_t, uct_rkey_t, const CompareParams*, int*);
#endif
    ucs_config_global_list_entry_t md_config;
    ucs_config_global_list_entry_t cm_config;
    ucs_list_link_t tl_list;
    ucs_list_link_t list;
    std::uint64_t flags;
    void (*md_vfs_init)(Md*);
};

struct DeviceResource;

// The start of every transport's interface settings.
struct IfaceConfig {
    uct_alloc_method_t* alloc_methods;
    unsigned alloc_method_count;
    alignas(void*) int failure_level;
    std::size_t max_num_eps;
};

struct Tl {
    std::array<char, UCT_TL_NAME_MAX> name;
    ucs_status_t (*query_devices)(Md*, DeviceResource**, unsigned* count);
    ucs_status_t (*iface_open)(Md*, uct_worker_h, const uct_iface_params_t*, const IfaceConfig*,
                               uct_iface_h*);
    ucs_config_global_list_entry_t config;
    ucs_list_link_t list;
};

enum class Operation : unsigned {
    am_short,
    am_bcopy,
    am_zcopy,
    put_short,
    put_bcopy,
    put_zcopy,
    get_short,
    get_bcopy,
    get_zcopy,
    unspecified = 15
};

struct PerfAttr {
    // Bit numbers in field_mask.
    enum class Field : unsigned {
        operation,
        local_memory_type,
        remote_memory_type,
        local_sys_device,
        remote_sys_device,
        send_pre_overhead,
        send_post_overhead,
        recv_overhead,
        bandwidth,
#if ZIPC_SINCE(19)
        path_bandwidth,
#endif
        latency,
        max_inflight_eps,
        flags
    };

    std::uint64_t field_mask;
    Operation operation;
    ucs_memory_type_t local_memory_type;
    ucs_memory_type_t remote_memory_type;
    ucs_sys_device_t local_sys_device;
    ucs_sys_device_t remote_sys_device;
    double send_pre_overhead;
    double send_post_overhead;
    double recv_overhead;
    uct_ppn_bandwidth_t bandwidth;
#if ZIPC_SINCE(19)
    uct_ppn_bandwidth_t path_bandwidth;
#endif
    ucs_linear_func_t latency;
    std::size_t max_inflight_eps;
#if ZIPC_SINCE(17)
    std::uint64_t flags;
#endif
};

// Later releases append fields that zipc does not read. The test of whether an endpoint is
// connected takes the same first three.
struct ReachableParams {
    enum Field : std::uint64_t {
        has_device = 1U << 0U,
        has_iface = 1U << 1U,
        has_info = 1U << 2U,
        has_info_length = 1U << 3U
    };

    std::uint64_t field_mask;
    const uct_device_addr_t* device_addr;
    const uct_iface_addr_t* iface_addr;
    char* info_string;
    std::size_t info_string_length;
};

// The start of each; zipc leaves the rest to UCX.
struct IfaceAttrV2 {
    enum Field : std::uint64_t {
        has_max_put_count = 1U << 0U,
        has_max_get_count = 1U << 1U,
        has_flags = 1U << 2U
    };
    static constexpr std::uint64_t put_sgl_zcopy = 1U << 0U;
    static constexpr std::uint64_t get_sgl_zcopy = 1U << 1U;

    std::uint64_t field_mask;
    std::size_t max_put_sgl_zcopy_count;
    std::size_t max_get_sgl_zcopy_count;
    std::uint64_t flags;
};

struct IfaceAttrV2In1_22 {
    enum Field : std::uint64_t { has_max_put_count = 1U << 0U, has_flags = 1U << 1U };

    std::uint64_t field_mask;
    std::size_t max_put_sgl_zcopy_count;
    std::uint64_t flags;
};

using ScatterGatherCall = ucs_status_t(uct_ep_h, void* const* buffers, const std::size_t* lengths,
                                       const uct_mem_h*, const std::uint64_t* remotes,
                                       const uct_rkey_t*, const std::size_t* counts,
                                       const std::size_t* strides, std::size_t count,
                                       uct_completion_t*);

struct InternalOps {
#if ZIPC_HAS_IFACE_QUERY_V2
    ucs_status_t (*iface_query_v2)(uct_iface_h, IfaceAttrV2*);
#endif
    ucs_status_t (*iface_estimate_perf)(uct_iface_h, PerfAttr*);
    void (*iface_vfs_refresh)(uct_iface_h);
#if ZIPC_ONLY_IN(20)
    UnusedSlot iface_mem_element_pack;
#endif
    UnusedSlot ep_query;
    UnusedSlot ep_invalidate;
#if ZIPC_SINCE(14)
    UnusedSlot ep_connect_to_ep_v2;
#endif
#if ZIPC_SINCE(15)
    int (*iface_is_reachable_v2)(uct_iface_h, const ReachableParams*);
#endif
#if ZIPC_SINCE(16)
    int (*ep_is_connected)(uct_ep_h, const ReachableParams*);
#endif
#if ZIPC_SINCE(20)
    ucs_status_t (*ep_get_device_ep)(uct_ep_h, DeviceEndpoint**);
#endif
#if ZIPC_SINCE(22)
    ScatterGatherCall* ep_put_sgl_zcopy;
    ScatterGatherCall* ep_get_sgl_zcopy;  // This and the next are from 1.23.
    UnusedSlot ep_outstanding_purge;
#endif
};

struct AmHandler {
    uct_am_callback_t callback;
    void* argument;
    std::uint32_t flags;
};

// The part that is the same in every release, and room for the rest.
struct BaseIface : uct_iface_t {
    const InternalOps* internal_ops;
    Md* md;
    uct_worker_h worker;
    std::array<AmHandler, UCT_AM_ID_MAX> am;
    std::array<std::byte, 216> private_to_ucx;
};

// UCX built with statistics appends a pointer.
struct BaseEp : uct_ep_t {
    std::array<std::byte, 8> private_to_ucx;
};

static_assert(sizeof(IfaceConfig) == 32 && sizeof(uct_iface_ops_t) == 400);
static_assert(sizeof(BaseIface) == 424 + UCT_AM_ID_MAX * 24 + 216);

// The sizes that each release's own structures have, from 1.13 on. The last row is 1.23's, and
// serves 1.22 too, which reads only the start of the two tables of operations.
struct Sizes {
    std::size_t component, tl, md_ops, internal_ops, md_attr, perf_attr;
};
constexpr Sizes sizes = std::array<Sizes, 10>{{
    {208, 96, 88, 32, sizeof(uct_md_attr_t), 88},
    {208, 96, 96, 40, 512, 88},
    {224, 104, 96, 48, 520, 88},
    {232, 104, 88, 56, 528, 88},
    {232, 104, 88, 56, 528, 96},
    {232, 104, 88, 56, 536, 96},
    {232, 104, 88, 56, 536, 112},
    {232, 104, 88, 80, 536, 112},
    {232, 104, 96, 64, 536, 112},
    {232, 104, 104, 96, 544, 112},
}}[std::min(UCT_VERNO_MINOR, 22) - 13];
static_assert(sizeof(Component) == sizes.component && sizeof(Tl) == sizes.tl);
static_assert(sizeof(MdOps) == sizes.md_ops && sizeof(InternalOps) == sizes.internal_ops);
static_assert(sizeof(MdAttr) == sizes.md_attr && sizeof(PerfAttr) == sizes.perf_attr);

// What libuct and libucm export for their modules.
extern "C" {
extern ucs_list_link_t uct_components_list;
extern ucs_class_t uct_base_iface_t_class;
extern ucs_class_t uct_base_ep_t_class;
extern ucs_config_field_t uct_iface_config_table[];  // NOLINT(modernize-avoid-c-arrays)

void uct_component_register(Component*);
void uct_tl_register(Component*, Tl*);
ucs_status_t uct_md_query_single_md_resource(Component*, uct_md_resource_desc_t**, unsigned* count);
ucs_status_t uct_single_device_resource(Md*, const char* name, uct_device_type_t, ucs_sys_device_t,
                                        DeviceResource**, unsigned* count);

// The last two are read only by a UCX built with statistics.
ucs_status_t uct_base_iface_t_init(BaseIface*, ucs_class_t*, int* levels, const uct_iface_ops_t*,
                                   const InternalOps*, Md*, uct_worker_h, const uct_iface_params_t*,
                                   const IfaceConfig*, ucs_stats_node_t* parent, const char* name);
ucs_status_t uct_base_ep_t_init(BaseEp*, ucs_class_t*, int* levels, BaseIface*);
void uct_base_iface_query(BaseIface*, uct_iface_attr_t*);
void uct_base_iface_progress_enable(uct_iface_h, unsigned flags);
void uct_base_iface_progress_enable_cb(BaseIface*, unsigned (*callback)(void*), unsigned flags);
void uct_base_iface_progress_disable(uct_iface_h, unsigned flags);
ucs_status_t uct_iface_handle_ep_err(uct_iface_h, uct_ep_h, ucs_status_t);

#if ZIPC_SINCE(16)
ucs_status_t uct_md_mkey_pack_v2(uct_md_h, uct_mem_h, void* address, std::size_t length,
                                 const PackParams*, void* key);
#endif

void ucm_event_enter();
void ucm_event_dispatch(ucm_event_type_t, ucm_event_t*);
void ucm_event_leave();

// What older releases lack is weak, so that the module still loads there and can say why it
// stays out.
#if ZIPC_HAS_IFACE_QUERY_V2
[[gnu::weak]] ucs_status_t uct_iface_base_query_v2(uct_iface_h, IfaceAttrV2*);
#endif
}

inline ucs_status_t unsupported() noexcept
{
    return UCS_ERR_UNSUPPORTED;
}

}  // namespace zipc::abi

#if ZIPC_SINCE(17)
#pragma weak ucs_config_doc_nop
#endif
