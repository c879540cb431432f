#pragma once

#include "host/config.h"
#include "host/exports.h"
#include "host/peer_mapping.h"
#include "host/post_office.h"

namespace zipc::host {

// What all of a process's host domains, interfaces and keys share. Each of them keeps it alive.
struct Runtime {
    static Result<std::shared_ptr<Runtime>> start(std::shared_ptr<Node> node, CacheLimits limits,
                                                  const CopySettings& copy)
    {
        return std::make_shared<Runtime>(std::move(node), limits, copy);
    }

    Runtime(std::shared_ptr<Node> shared_node, CacheLimits limits, const CopySettings& copy)
        : node(std::move(shared_node)),
          imports(*node, limits),
          copier(copy),
          exports(*node),
          post_office(node->server())
    {
    }

    // Leases the mapping of the allocation that backs the window.
    Result<Imports::Lease> map(const RemoteWindow& window, Link::Timeout timeout)
    {
        return imports.map(window.backing(), window,
                           [&] { return PeerMapping::open(window, timeout); });
    }

    const std::shared_ptr<Node> node;
    Imports imports;
    Copier copier;
    Exports exports;
    PostOffice post_office;
};

}  // namespace zipc::host
