#include "uct/components.h"

#include <ucs/vfs/base/vfs_obj.h>

#include <cstddef>
#include <cstring>

namespace zipc::uct {

uct_component_h find_component(const char* name) noexcept
{
    const ucs_list_link_t* head = &abi::uct_components_list;
    for (ucs_list_link_t* link = head->next; link != head; link = link->next) {
        // UCX's ucs_container_of takes the offset through a null pointer, which is undefined.
        auto* component = reinterpret_cast<abi::Component*>(reinterpret_cast<std::byte*>(link) -
                                                            offsetof(abi::Component, list));
        if (std::strcmp(component->name.data(), name) == 0) {
            return reinterpret_cast<uct_component_h>(component);
        }
    }
    return nullptr;
}

ucs_status_t pack_key_with(uct_md_h md, uct_mem_h memh, [[maybe_unused]] Bytes range,
                           Bytes key) noexcept
{
#if ZIPC_SINCE(16)
    const abi::PackParams plain{};
    return abi::uct_md_mkey_pack_v2(md, memh, range.data, range.size, &plain, key.data);
#else
    return uct_md_mkey_pack(md, memh, key.data);
#endif
}

// UCX lists its objects in this tree whether or not anyone mounts it.
bool has_open_domain(const std::string& component)
{
    ucs_vfs_path_info_t directory{};
    const std::string path = "/uct/component/" + component + "/memory_domain";
    return ucs_vfs_path_get_info(path.c_str(), &directory) == UCS_OK && directory.size != 0;
}

}  // namespace zipc::uct
