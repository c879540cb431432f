#include "base/job.h"
#include "base/log.h"
#include "host/endpoint.h"
#include "uct/components.h"
#include "uct/exit.h"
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
            job::note(job::Event::refused, fits.error().text.c_str());
            return;
        }
        // Two installations of zipc may be in force, such as a site's and a user's wheel.
        if (uct::find_component(host::Iface::Domain::name) != nullptr) {
            return;
        }
        const char* transports = std::getenv("UCX_TLS");
        job::note(job::Event::loaded, transports != nullptr ? transports : "");
        uct::register_transport<host::Iface>();
#if ZIPC_HAVE_CUDA
        uct::register_transport<cuda::Iface>();
#endif
    });
}

// The module needs libucs, so this runs before libucs's own destructor.
[[gnu::destructor]] void prepare_for_exit() noexcept
{
    guarded(uct::fire_alarms_for_exit);
}

}  // namespace
}  // namespace zipc

// Makes the closes that UCX_ZIPC_CUDA_DEFER_CLOSE has held back, and returns when they are done. It
// may synchronise the device. Any thread may call it, at any time; see docs/gpu.md.
extern "C" [[gnu::visibility("default")]] void zipc_cuda_close_deferred() noexcept
{
#if ZIPC_HAVE_CUDA
    using zipc::cuda::Runtime;
    zipc::guarded([] {
        const auto runtime =
            zipc::SharedInstance<Runtime>::get_or([]() -> zipc::Result<std::shared_ptr<Runtime>> {
                return zipc::quiet_failure(UCS_ERR_NO_ELEM);
            });
        if (runtime) {
            (*runtime)->imports.drop_outdated();
            (*runtime)->closer->run_deferred();
        }
    });
#endif
}
