#pragma once

#include "uct/domain_thunks.h"
#include "uct/iface_thunks.h"

#include <ucs/sys/string.h>

namespace zipc::uct {

// Adds a component, with one memory domain, transport and device, to UCX. Call it once for each
// Iface: UCX cannot take a component back, so the structures are static.
template <typename Iface>
void register_transport() noexcept
{
    using Domain = typename Iface::Domain;

    // The stock order tries huge pages first, which would bypass our allocator.
    static std::array<ucs_config_field_t, 2> iface_settings{
        {{"", "ALLOC=md,mmap,heap", nullptr, 0, UCS_CONFIG_TYPE_TABLE(abi::uct_iface_config_table)},
         {}}};
    const auto describe = [](ucs_config_global_list_entry_t& entry, const char* title,
                             const char* prefix, ucs_config_field_t* table, std::size_t size) {
        entry.name = title;
        entry.prefix = prefix;
        entry.table = table;
        entry.size = size;
    };

    static abi::Component component{};
    ucs_strncpy_zero(component.name.data(), Domain::name, component.name.size());
    component.cm_open = abi::unsupported;
    DomainThunks<Domain>::bind(component);
    describe(component.md_config, Domain::title, Domain::setting_prefix, Domain::Config::fields(),
             sizeof(typename Domain::Config));
    describe(component.cm_config, "", "", nullptr, 0);
    ucs_list_head_init(&component.tl_list);

    static abi::Tl transport{};
    ucs_strncpy_zero(transport.name.data(), Domain::name, transport.name.size());
    transport.query_devices = [](abi::Md* md, abi::DeviceResource** devices, unsigned* count) {
        return abi::uct_single_device_resource(md, Iface::device_name, UCT_DEVICE_TYPE_SHM,
                                               UCS_SYS_DEVICE_ID_UNKNOWN, devices, count);
    };
    transport.iface_open = IfaceThunks<Iface>::open;
    describe(transport.config, Iface::title, Domain::setting_prefix, iface_settings.data(),
             sizeof(abi::IfaceConfig));

    abi::uct_component_register(&component);
    abi::uct_tl_register(&component, &transport);
    if (Domain::comes_first) {
        ucs_list_del(&component.list);
        ucs_list_add_head(&abi::uct_components_list, &component.list);
    }
}

}  // namespace zipc::uct
