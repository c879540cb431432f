// Prints what zipc relies on in UCX's ABI, one fact to a line. check-abi.sh compiles it twice: with
// zipc's declarations, and with those of a UCX source tree. TREE_MINOR names the release to expect,
// and TREE_RELEASES_ELEMENTS says whether the tree has uct_md_mem_elem_release.

#ifdef OF_UCX_TREE
extern "C" {
#include <ucm/event/event.h>
#include <uct/api/v2/uct_v2.h>
#include <uct/base/uct_component.h>
#include <uct/base/uct_iface.h>
#include <uct/base/uct_md.h>
#if TREE_MINOR >= 22
#include <uct/api/device/uct_device_types.h>
#endif
}
#define EITHER(ours, theirs) theirs
#else
#include "uct/abi.h"
#define EITHER(ours, theirs) ours
using namespace zipc::abi;
#endif

#include <ucm/api/ucm.h>
#include <ucs/config/global_opts.h>

#include <cstdio>
#include <string>
#include <type_traits>

namespace {

// Pointers to different types are passed alike, so only the width of each argument matters.
template <typename Type>
std::string width_of()
{
    if constexpr (std::is_void_v<Type>) {
        return "void";
    } else {
        return std::is_pointer_v<Type> ? "pointer" : std::to_string(sizeof(Type)) + " bytes";
    }
}

template <typename Result, typename... Arguments>
std::string signature_of(Result (* /*function*/)(Arguments...))
{
    return ((width_of<Result>() + " from") + ... + (", " + width_of<Arguments>()));
}

template <typename Value>
void print(const char* name, const char* what, Value value)
{
    std::printf("%s: %s %llu\n", name, what, static_cast<unsigned long long>(value));
}

}  // namespace

// Lines are named as UCX names things. `Type` is the structure that the last STRUCTURE chose.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and members.
#define STRUCTURE(ours, theirs)        \
    using Type = EITHER(ours, theirs); \
    [[maybe_unused]] const std::string type = #theirs
#define SIZE() print(type.c_str(), "size", sizeof(Type))
#define FIELD_AS(ours, theirs)                                          \
    std::printf("%s.%s: offset %zu, size %zu\n", type.c_str(), #theirs, \
                offsetof(Type, EITHER(ours, theirs)),                   \
                sizeof(std::declval<Type>().EITHER(ours, theirs)))
#define FIELD(name) FIELD_AS(name, name)
#define CALL_AS(ours, theirs)                         \
    FIELD_AS(ours, theirs);                           \
    std::printf("%s.%s: %s\n", type.c_str(), #theirs, \
                signature_of(decltype(Type::EITHER(ours, theirs)){}).c_str())
#define CALL(name) CALL_AS(name, name)
// For a table of which this release knows only the start.
#define SIZE_UP_TO(end) print(type.c_str(), "size", EITHER(offsetof(Type, end), sizeof(Type)))
#define VALUE(ours, theirs) print(#theirs, "value", EITHER(ours, theirs))
#define PERF_FIELD(ours, theirs) \
    VALUE(1U << static_cast<unsigned>(PerfAttr::Field::ours), UCT_PERF_ATTR_FIELD_##theirs)
#define FUNCTION(name) \
    std::printf("%s: %s\n", #name, signature_of(static_cast<decltype(&name)>(nullptr)).c_str())
// NOLINTEND(bugprone-macro-parentheses)

namespace {

void print_component()
{
    STRUCTURE(Component, uct_component);
    SIZE();
    FIELD(name);
    CALL(query_md_resources);
    CALL(md_open);
    FIELD(cm_open);
    CALL(rkey_unpack);
    CALL(rkey_ptr);
    CALL(rkey_release);
#if TREE_MINOR >= 16
    CALL(rkey_compare);
#endif
    FIELD(md_config);
    FIELD(cm_config);
    FIELD(tl_list);
    FIELD(list);
    FIELD(flags);
    CALL(md_vfs_init);
}

void print_transport()
{
    STRUCTURE(Tl, uct_tl_t);
    SIZE();
    FIELD(name);
    CALL(query_devices);
    CALL(iface_open);
    FIELD(config);
    FIELD(list);
}

void print_domain_operations()
{
    STRUCTURE(MdOps, uct_md_ops);
#if TREE_MINOR >= 22 && !TREE_RELEASES_ELEMENTS
    SIZE_UP_TO(mem_elem_release);
    CALL_AS(mem_elem_pack_1_22, mem_elem_pack);
#else
    SIZE();
#endif
    CALL(close);
    CALL(query);
    CALL(mem_alloc);
    CALL(mem_free);
    FIELD(mem_advise);
    CALL(mem_reg);
    CALL(mem_dereg);
    FIELD(mem_query);
    CALL(mkey_pack);
    FIELD(detect_memory_type);
#if TREE_MINOR >= 14
    FIELD(mem_attach);
#endif
#if TREE_RELEASES_ELEMENTS
    CALL(mem_elem_pack);
    CALL(mem_elem_release);
#endif
}

void print_domain_attributes()
{
#if TREE_MINOR >= 14
    STRUCTURE(MdAttr, uct_md_attr_v2_t);
    SIZE();
    FIELD_AS(cap.max_alloc, max_alloc);
    FIELD_AS(cap.max_reg, max_reg);
    FIELD_AS(cap.flags, flags);
    FIELD_AS(cap.reg_mem_types, reg_mem_types);
    FIELD_AS(cap.cache_mem_types, cache_mem_types);
    FIELD_AS(cap.detect_mem_types, detect_mem_types);
    FIELD_AS(cap.alloc_mem_types, alloc_mem_types);
    FIELD_AS(cap.access_mem_types, access_mem_types);
    FIELD_AS(cap.dmabuf_mem_types, dmabuf_mem_types);
    FIELD(reg_cost);
    FIELD(component_name);
    FIELD(rkey_packed_size);
    FIELD(local_cpus);
    FIELD(global_id);
#endif
#if TREE_MINOR >= 15
    FIELD_AS(cap.reg_nonblock_mem_types, reg_nonblock_mem_types);
    VALUE(invalidation_flags,
          UCT_MD_FLAG_INVALIDATE | UCT_MD_FLAG_INVALIDATE_RMA | UCT_MD_FLAG_INVALIDATE_AMO);
#endif
#if TREE_MINOR >= 16
    FIELD(reg_alignment);
#endif
#if TREE_MINOR >= 22
    FIELD(required_mem_flags);
#endif
}

void print_interface_operations()
{
    STRUCTURE(InternalOps, uct_iface_internal_ops_t);
#if TREE_MINOR == 22
    SIZE_UP_TO(ep_get_sgl_zcopy);
#else
    SIZE();
#endif
    CALL(iface_estimate_perf);
    CALL(iface_vfs_refresh);
    FIELD(ep_query);
    FIELD(ep_invalidate);
#if TREE_MINOR >= 14
    FIELD(ep_connect_to_ep_v2);
#endif
#if TREE_MINOR >= 15
    CALL(iface_is_reachable_v2);
#endif
#if TREE_MINOR >= 16
    CALL(ep_is_connected);
#endif
#if TREE_MINOR >= 20
    CALL(ep_get_device_ep);
#endif
#if TREE_MINOR == 20 || TREE_MINOR >= 22
    CALL(iface_query_v2);
#endif
#if TREE_MINOR >= 22
    CALL(ep_put_sgl_zcopy);
#endif
#if TREE_MINOR >= 23
    CALL(ep_get_sgl_zcopy);
    FIELD(ep_outstanding_purge);
#endif
}

void print_interface_attributes()
{
#if TREE_MINOR == 22
    STRUCTURE(IfaceAttrV2In1_22, uct_iface_attr_v2_t);
#elif TREE_MINOR >= 23
    STRUCTURE(IfaceAttrV2, uct_iface_attr_v2_t);
    FIELD(max_get_sgl_zcopy_count);
    VALUE(Type::has_max_get_count, UCT_IFACE_ATTR_FIELD_MAX_GET_SGL_ZCOPY_COUNT);
    VALUE(Type::get_sgl_zcopy, UCT_IFACE_FLAG_V2_GET_SGL_ZCOPY);
#endif
#if TREE_MINOR >= 22
    FIELD(max_put_sgl_zcopy_count);
    FIELD_AS(flags, cap.flags);
    VALUE(Type::has_max_put_count, UCT_IFACE_ATTR_FIELD_MAX_PUT_SGL_ZCOPY_COUNT);
    VALUE(Type::has_flags, UCT_IFACE_ATTR_FIELD_CAP_FLAGS);
    VALUE(IfaceAttrV2::put_sgl_zcopy, UCT_IFACE_FLAG_V2_PUT_SGL_ZCOPY);
#endif
}

void print_estimates()
{
    STRUCTURE(PerfAttr, uct_perf_attr_t);
    SIZE();
    FIELD(operation);
    FIELD(local_memory_type);
    FIELD(remote_memory_type);
    FIELD(send_pre_overhead);
    FIELD(send_post_overhead);
    FIELD(recv_overhead);
    FIELD(bandwidth);
    FIELD(latency);
    FIELD(max_inflight_eps);
    PERF_FIELD(operation, OPERATION);
    PERF_FIELD(local_memory_type, LOCAL_MEMORY_TYPE);
    PERF_FIELD(remote_memory_type, REMOTE_MEMORY_TYPE);
    PERF_FIELD(send_pre_overhead, SEND_PRE_OVERHEAD);
    PERF_FIELD(send_post_overhead, SEND_POST_OVERHEAD);
    PERF_FIELD(recv_overhead, RECV_OVERHEAD);
    PERF_FIELD(bandwidth, BANDWIDTH);
    PERF_FIELD(latency, LATENCY);
    PERF_FIELD(max_inflight_eps, MAX_INFLIGHT_EPS);
    VALUE(Operation::am_short, UCT_EP_OP_AM_SHORT);
    VALUE(Operation::am_bcopy, UCT_EP_OP_AM_BCOPY);
    VALUE(Operation::am_zcopy, UCT_EP_OP_AM_ZCOPY);
    VALUE(Operation::put_short, UCT_EP_OP_PUT_SHORT);
    VALUE(Operation::put_bcopy, UCT_EP_OP_PUT_BCOPY);
    VALUE(Operation::put_zcopy, UCT_EP_OP_PUT_ZCOPY);
    VALUE(Operation::get_short, UCT_EP_OP_GET_SHORT);
    VALUE(Operation::get_bcopy, UCT_EP_OP_GET_BCOPY);
    VALUE(Operation::get_zcopy, UCT_EP_OP_GET_ZCOPY);
#if TREE_MINOR >= 17
    FIELD(flags);
    PERF_FIELD(flags, FLAGS);
#endif
#if TREE_MINOR >= 19
    FIELD(path_bandwidth);
    PERF_FIELD(path_bandwidth, PATH_BANDWIDTH);
#endif
}

// UCX may append to these, since their masks say which fields are set.
void print_parameters()
{
    {
        STRUCTURE(DeregParams, uct_md_mem_dereg_params_t);
        FIELD(flags);
        FIELD(memh);
        FIELD(comp);
        VALUE(Type::has_memh, UCT_MD_MEM_DEREG_FIELD_MEMH);
        VALUE(Type::has_flags, UCT_MD_MEM_DEREG_FIELD_FLAGS);
        VALUE(Type::has_comp, UCT_MD_MEM_DEREG_FIELD_COMPLETION);
        VALUE(Type::invalidate, UCT_MD_MEM_DEREG_FLAG_INVALIDATE);
    }
    {
        STRUCTURE(PackParams, uct_md_mkey_pack_params_t);
        FIELD(flags);
        VALUE(Type::has_flags, UCT_MD_MKEY_PACK_FIELD_FLAGS);
#if TREE_MINOR >= 15
        VALUE(Type::invalidate_rma, UCT_MD_MKEY_PACK_FLAG_INVALIDATE_RMA);
        VALUE(Type::invalidate_amo, UCT_MD_MKEY_PACK_FLAG_INVALIDATE_AMO);
#else
        VALUE(Type::invalidate_rma, UCT_MD_MKEY_PACK_FLAG_INVALIDATE);
#endif
    }
    {
        STRUCTURE(ReachableParams, uct_iface_is_reachable_params_t);
        FIELD(device_addr);
        FIELD(iface_addr);
        FIELD(info_string);
        FIELD(info_string_length);
        VALUE(Type::has_device, UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR);
        VALUE(Type::has_iface, UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR);
        VALUE(Type::has_info, UCT_IFACE_IS_REACHABLE_FIELD_INFO_STRING);
        VALUE(Type::has_info_length, UCT_IFACE_IS_REACHABLE_FIELD_INFO_STRING_LENGTH);
    }
#if TREE_MINOR >= 16
    {
        STRUCTURE(ReachableParams, uct_ep_is_connected_params_t);
        FIELD(device_addr);
        FIELD(iface_addr);
        VALUE(Type::has_device, UCT_EP_IS_CONNECTED_FIELD_DEVICE_ADDR);
        VALUE(Type::has_iface, UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR);
    }
#endif
#if TREE_MINOR >= 19
    STRUCTURE(UnpackParams, uct_rkey_unpack_params_t);
    FIELD(sys_device);
    VALUE(Type::has_sys_device, UCT_RKEY_UNPACK_FIELD_SYS_DEVICE);
#endif
}

void print_base_objects()
{
    {
        STRUCTURE(Md, uct_md);
        SIZE();
        FIELD(ops);
        FIELD(component);
    }
    {
        STRUCTURE(IfaceConfig, uct_iface_config);
        SIZE();
        FIELD(max_num_eps);
    }
    STRUCTURE(BaseIface, uct_base_iface_t);
    FIELD(internal_ops);
    FIELD(md);
    FIELD(worker);
    FIELD(am);
    FUNCTION(uct_component_register);
    FUNCTION(uct_tl_register);
    FUNCTION(uct_md_query_single_md_resource);
    FUNCTION(uct_single_device_resource);
    FUNCTION(uct_base_iface_query);
    FUNCTION(uct_base_iface_progress_enable);
    FUNCTION(uct_base_iface_progress_enable_cb);
    FUNCTION(uct_base_iface_progress_disable);
    FUNCTION(uct_iface_handle_ep_err);
    FUNCTION(uct_base_ep_t_init);
#if TREE_MINOR >= 16
    FUNCTION(uct_md_mkey_pack_v2);
#endif
    FUNCTION(ucm_event_enter);
    FUNCTION(ucm_event_dispatch);
    FUNCTION(ucm_event_leave);
    // zipc always passes the two arguments that only a UCX with statistics takes.
    std::printf("uct_base_iface_t_init: %s%s\n",
                signature_of(static_cast<decltype(&uct_base_iface_t_init)>(nullptr)).c_str(),
                EITHER("", ", pointer, pointer"));
}

void print_device_api()
{
#if TREE_MINOR >= 22
    {
        STRUCTURE(DeviceElement, uct_cuda_ipc_md_device_mem_element_t);
        SIZE();
        FIELD(mapped_offset);
    }
    STRUCTURE(DeviceEndpoint, uct_device_ep_t);
    SIZE();
    FIELD_AS(transport, uct_tl_id);
    VALUE(Type::cuda_ipc, UCT_DEVICE_TL_CUDA_IPC);
#endif
}

// These come from UCX's headers on both sides. They differ only if zipc is built with the headers
// of another release than the tree's.
void print_public_structures()
{
#define PUBLIC(name) print(#name, "size", sizeof(name))
    PUBLIC(uct_iface_ops_t);
    PUBLIC(uct_iface_attr_t);
    PUBLIC(uct_iface_params_t);
    PUBLIC(uct_ep_params_t);
    PUBLIC(uct_iov_t);
    PUBLIC(uct_completion_t);
    PUBLIC(uct_pending_req_t);
    PUBLIC(uct_component_attr_t);
    PUBLIC(ucs_config_field_t);
    PUBLIC(ucs_config_global_list_entry_t);
    PUBLIC(ucs_class_t);
    PUBLIC(ucm_event_t);
    STRUCTURE(ucs_global_opts_t, ucs_global_opts_t);
    FIELD(log_component);
}

}  // namespace

int main()
{
    print_component();
    print_transport();
    print_domain_operations();
    print_domain_attributes();
    print_interface_operations();
    print_interface_attributes();
    print_estimates();
    print_parameters();
    print_base_objects();
    print_device_api();
    print_public_structures();
}
