#pragma once

#include "base/limits.h"
#include "host/config.h"
#include "host/desk.h"
#include "host/exports.h"
#include "host/peer_mapping.h"
#include "host/post_office.h"
#include "host/user_mappings.h"

namespace zipc::host {

// What all of a process's host domains, interfaces and keys share. Each of them keeps it alive.
struct Runtime {
    static Result<std::shared_ptr<Runtime>> start(std::shared_ptr<Node> node, CacheLimits limits,
                                                  const Settings& settings)
    {
        // Now, while UCP can still go on without zipc.
        constexpr std::size_t largest_file = std::max(sizeof(RingLayout), sizeof(LineLayout));
        if (const Outcome fits = check_file_size(largest_file, "message rings"); !fits) {
            return fits.error();
        }
        auto timer = Alarm::make();
        if (!timer) {
            return timer.error();
        }
        auto runtime =
            std::make_shared<Runtime>(std::move(node), limits, settings, std::move(*timer));
        if (const Outcome opened = runtime->desk.open(); !opened) {
            return opened.error();
        }
        return runtime;
    }

    Runtime(std::shared_ptr<Node> shared_node, CacheLimits limits, const Settings& chosen,
            Alarm timer)
        : node(std::move(shared_node)),
          settings(chosen),
          imports(*node, limits),
          copier(settings.copy),
          own_windows(node->table()),
          user_mappings(*node, memory_map),
          exports(*node, own_windows, memory_map, user_mappings, settings.huge_pages),
          post_office(node->server()),
          desk(*node, own_windows, std::move(timer))
    {
    }

    // Leases the mapping that shows the window.
    Result<Imports::Lease> map(const RemoteWindow& window, Link::Timeout timeout)
    {
        return imports.map(window.backing(), window,
                           [&] { return PeerMapping::open(window, timeout); });
    }

    // Only this process writes through its revocable keys, so it has only itself to wait for.
    ucs_status_t wait_for_writers()
    {
        own_windows.wait_for_holds();
        return UCS_OK;
    }

    const std::shared_ptr<Node> node;
    const Settings settings;
    Imports imports;
    Copier copier;
    OwnWindows own_windows;
    MemoryMap memory_map;
    UserMappings user_mappings;
    Exports exports;
    PostOffice post_office;
    Desk desk;
};

}  // namespace zipc::host
