#pragma once

#include "base/bytes.h"
#include "uct/abi.h"

#include <string>

// The other components of the UCX in this process.

namespace zipc::uct {

// Null if UCX has loaded none of that name.
uct_component_h find_component(const char* name) noexcept;

// As uct_md_mkey_pack, but it names the range where UCX allows that: cuda_ipc then requires it.
ucs_status_t pack_key_with(uct_md_h md, uct_mem_h memh, Bytes range, Bytes key) noexcept;

// Whether someone has a memory domain of that component open. UCP keeps only the domains whose
// transports UCX_TLS selects.
bool has_open_domain(const std::string& component);

}  // namespace zipc::uct
