#include "base/log.h"
#include "host/endpoint.h"
#include "uct/release.h"
#include "uct/transport.h"

#if ZIPC_HAVE_CUDA
#include "cuda/endpoint.h"
#endif

namespace zipc {
namespace {

// A constructor is the one entry point that runs however the module is loaded.
[[gnu::constructor]] void register_transports() noexcept
{
    guarded([] {
        if (const Outcome fits = uct::check_loaded_release(); !fits) {
            log(UCS_LOG_LEVEL_WARN, fits.error().text);
            return;
        }
        uct::register_transport<host::Iface>();
#if ZIPC_HAVE_CUDA
        uct::register_transport<cuda::Iface>();
#endif
    });
}

}  // namespace
}  // namespace zipc
