#include "cuda/domain.h"

#include "uct/components.h"

#include <cstdlib>
#include <string_view>

namespace zipc::cuda {
namespace {

bool is_named_in_ucx_tls()
{
    const char* value = std::getenv("UCX_TLS");
    const std::string_view list = value == nullptr ? "" : value;
    return list.rfind('^', 0) != 0 && list.find(Domain::name) != std::string_view::npos;
}

}  // namespace

// UCP opens every domain that is listed, before it looks at which transports are wanted. So zipc
// lists this one only if someone else has initialised CUDA, or the user has named it.
bool Domain::is_available(uct::Purpose purpose)
{
    if (purpose == uct::Purpose::opening || is_named_in_ucx_tls()) {
        return load_driver(Initialise::if_needed);
    }
    // Older releases of UCX's own module initialise CUDA only when they are asked for domains.
    if (uct_component_h stock = uct::find_component("cuda_cpy")) {
        uct_component_attr_t attributes{};
        attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
        uct_component_query(stock, &attributes);
    }
    return load_driver(Initialise::never);
}

}  // namespace zipc::cuda
