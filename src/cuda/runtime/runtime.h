#pragma once

#include "cuda/export/export_server.h"
#include "cuda/import/opener.h"
#include "cuda/runtime/config.h"
#include "cuda/runtime/revocable_puts.h"

namespace zipc::cuda {

// What all of a process's GPU domains, interfaces and keys share. Each of them keeps it alive.
struct Runtime {
    static Result<std::shared_ptr<Runtime>> start(std::shared_ptr<LocalProcess> process,
                                                  CacheLimits limits, const Settings& settings);

    Runtime(std::shared_ptr<LocalProcess> local_process, std::unique_ptr<Closer> started_closer,
            std::unique_ptr<Reaper> started_reaper, CacheLimits limits, const Settings& chosen);

    // Leases the mapping of the allocation that backs the window. A hit calls no driver function.
    Result<Imports::Lease> map(const RemoteWindow& window, const std::shared_ptr<Context>& context);

    // Says, once for each cause, that some memory could not be mapped, and how its bytes go
    // instead.
    void explain_detour(const char* detour, const Error& cause) const;

    // Returns once nothing more can be written through a key that has been revoked.
    ucs_status_t wait_for_writers();

    const Settings settings;
    const std::shared_ptr<LocalProcess> process;
    const std::unique_ptr<Closer> closer;
    const std::unique_ptr<Reaper> reaper;
    Contexts contexts;
    CudaIpc cuda_ipc;
    Opener opener;
    Imports imports;
    Exports exports;
    ExportServer server;
    RevocablePuts revocable_puts;
    const Subscription revocations;
};

}  // namespace zipc::cuda
