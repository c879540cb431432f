#pragma once

#include "base/limits.h"
#include "host/common/config.h"
#include "host/mem/exports.h"
#include "host/mem/importer.h"
#include "host/mem/user_mappings.h"
#include "host/shm/connection_layout.h"

namespace zipc::host {

// What all of a process's host domains, interfaces and keys share. Each of them keeps it alive.
struct Runtime {
    static Result<std::shared_ptr<Runtime>> start(std::shared_ptr<LocalProcess> process,
                                                  CacheLimits limits, const Settings& settings)
    {
        // Now, while UCP can still go on without zipc.
        constexpr std::size_t least = ConnectionLayout::size_for(ConnectionLayout::min_ring_window);
        if (const Outcome fits = check_file_size(least, "message rings"); !fits) {
            return fits.error();
        }
        return std::make_shared<Runtime>(std::move(process), limits, settings);
    }

    Runtime(std::shared_ptr<LocalProcess> local_process, CacheLimits limits, const Settings& chosen)
        : process(std::move(local_process)),
          settings(chosen),
          importer(*process, limits),
          copier(settings.copy),
          own_windows(process->table(), memory_map),
          user_mappings(*process, memory_map),
          exports(*process, own_windows, memory_map, user_mappings, settings.huge_pages)
    {
    }

    // Only this process writes through its revocable keys, so it has only itself to wait for.
    ucs_status_t wait_for_writers()
    {
        own_windows.wait_for_holds();
        return UCS_OK;
    }

    const std::shared_ptr<LocalProcess> process;
    const Settings settings;
    Importer importer;
    Copier copier;
    MemoryMap memory_map;
    OwnWindows own_windows;
    UserMappings user_mappings;
    Exports exports;
};

}  // namespace zipc::host
