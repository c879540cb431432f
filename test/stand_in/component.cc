// The components. The variable STAND_IN names the one that loading this module adds to UCX.

#include "stand_in/transport.h"

#include <ucs/sys/string.h>

#include <cstring>

namespace zipc::stand_in {
namespace {

constexpr std::uint64_t messages = UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_CB_SYNC |
                                   UCT_IFACE_FLAG_CB_ASYNC | UCT_IFACE_FLAG_PENDING;
constexpr std::uint64_t copies =
    UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_GET_BCOPY;

// As InfiniBand: connected endpoints, which are wired up by datagrams on UCP's async thread. Their
// atomics make UCP take every atomic away from the processor.
constexpr Model connected{"nic_rc",
                          "lo",
                          UCT_DEVICE_TYPE_NET,
                          messages | copies | UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                              UCT_IFACE_FLAG_ATOMIC_DEVICE | UCT_IFACE_FLAG_CONNECT_TO_EP,
                          {40e-9, 40e-9, 600e-9, 12e9}};
constexpr Model datagram{"nic_ud",
                         "lo",
                         UCT_DEVICE_TYPE_NET,
                         messages | UCT_IFACE_FLAG_CONNECT_TO_IFACE,
                         {80e-9, 80e-9, 630e-9, 12e9}};

// With the figures that all of UCX's shared-memory transports claim.
constexpr Model xpmem{
    "xpmem",
    "memory",
    UCT_DEVICE_TYPE_SHM,
    copies | UCT_IFACE_FLAG_ATOMIC_CPU | UCT_IFACE_FLAG_PENDING | UCT_IFACE_FLAG_CONNECT_TO_IFACE,
    {10e-9, 10e-9, 80e-9, 15360.0 * MiB}};

struct [[gnu::packed]] PackedRegion {
    pid_t owner;
    Address base;
    std::size_t length;
};

// A pointer leads to a copy of the region, which is enough for a rendezvous that only reads it.
struct Region {
    PackedRegion packed;
    std::vector<std::byte> copy;
};

abi::Component component{};

bool gives_pointers()
{
    return std::strcmp(component.name.data(), xpmem.name) == 0;
}

abi::MdOps make_domain_ops()
{
    abi::MdOps ops{};
    ops.close = [](abi::Md* md) { delete md; };
    ops.query = [](abi::Md*, abi::MdAttr* attributes) {
        constexpr std::uint64_t host = UCS_BIT(UCS_MEMORY_TYPE_HOST);
        uct::fill_domain_attributes(*attributes, {host, host, false});
        attributes->cap.flags =
            UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY | (gives_pointers() ? UCT_MD_FLAG_RKEY_PTR : 0);
        attributes->rkey_packed_size = sizeof(PackedRegion);
        return UCS_OK;
    };
    ops.mem_alloc = [](auto...) { return UCS_ERR_UNSUPPORTED; };
    ops.mem_reg = [](abi::Md*, void* base, std::size_t length, abi::RegOptions, uct_mem_h* memh) {
        *memh = new PackedRegion{::getpid(), address_of(base), length};
        return UCS_OK;
    };
    ops.mem_dereg = [](abi::Md*, const abi::DeregParams* params) {
        delete static_cast<PackedRegion*>(params->memh);
        return UCS_OK;
    };
    ops.mkey_pack = [](abi::Md*, uct_mem_h memh, auto... rest) {
        std::memcpy(std::get<sizeof...(rest) - 1>(std::tuple(rest...)), memh, sizeof(PackedRegion));
        return UCS_OK;
    };
    ops.mem_advise = ops.mem_query = ops.detect_memory_type = abi::unsupported;
    return ops;
}

void bind_keys()
{
    component.rkey_unpack = [](abi::Component*, const void* packed,
#if ZIPC_SINCE(19)
                               const abi::UnpackParams*,
#endif
                               uct_rkey_t* rkey, void** handle) {
        *handle = new Region{*static_cast<const PackedRegion*>(packed), {}};
        *rkey = 0;
        return UCS_OK;
    };
    component.rkey_ptr = [](abi::Component*, uct_rkey_t, void* handle, std::uint64_t remote,
                            void** local) {
        if (!gives_pointers()) {
            return UCS_ERR_UNSUPPORTED;
        }
        auto& [packed, bytes] = *static_cast<Region*>(handle);
        bytes.resize(packed.length);
        *local = bytes.data() + (Address{remote} - packed.base);
        return copy(Direction::get, packed.owner, {bytes.data(), bytes.size()}, raw(packed.base));
    };
    component.rkey_release = [](abi::Component*, uct_rkey_t, void* handle) {
        delete static_cast<Region*>(handle);
        return UCS_OK;
    };
#if ZIPC_SINCE(16)
    component.rkey_compare = [](abi::Component*, uct_rkey_t, uct_rkey_t, const abi::CompareParams*,
                                int* order) {
        *order = 0;
        return UCS_OK;
    };
#endif
}

void describe(ucs_config_global_list_entry_t& entry, ucs_config_field_t* table, std::size_t size)
{
    entry.name = "stand-in";
    entry.prefix = "STAND_IN_";
    entry.table = table;
    entry.size = size;
}

void add_component(const char* name)
{
    static std::array<ucs_config_field_t, 1> no_settings{};
    ucs_strncpy_zero(component.name.data(), name, component.name.size());
    component.query_md_resources = abi::uct_md_query_single_md_resource;
    component.md_open = [](abi::Component*, const char*, const void*, abi::Md** md) {
        static const abi::MdOps ops = make_domain_ops();
        *md = new abi::Md{&ops, &component};
        return UCS_OK;
    };
    component.cm_open = abi::unsupported;
    component.md_vfs_init = [](abi::Md*) {};
    constexpr std::uint64_t rkey_ptr_flag = UCS_BIT(1);  // Older releases look at the domain's.
    component.flags = gives_pointers() ? rkey_ptr_flag : 0;
    bind_keys();
    describe(component.md_config, no_settings.data(), 1);
    describe(component.cm_config, nullptr, 0);
    ucs_list_head_init(&component.tl_list);
    abi::uct_component_register(&component);
}

template <const Model& model>
void add_transport()
{
    static abi::Tl transport{};
    ucs_strncpy_zero(transport.name.data(), model.name, transport.name.size());
    transport.query_devices = [](abi::Md* md, abi::DeviceResource** devices, unsigned* count) {
        return abi::uct_single_device_resource(md, model.device, model.device_type,
                                               UCS_SYS_DEVICE_ID_UNKNOWN, devices, count);
    };
    transport.iface_open = [](auto... arguments) { return open_iface(model, arguments...); };
    describe(transport.config, abi::uct_iface_config_table, sizeof(abi::IfaceConfig));
    abi::uct_tl_register(&component, &transport);
}

[[gnu::constructor]] void add_what_is_asked_for()
{
    const char* wanted = std::getenv("STAND_IN");
    if (wanted != nullptr && std::strcmp(wanted, xpmem.name) == 0) {
        add_component(xpmem.name);
        add_transport<xpmem>();
    } else {
        add_component("nic");
        add_transport<connected>();
        add_transport<datagram>();
    }
}

}  // namespace
}  // namespace zipc::stand_in
