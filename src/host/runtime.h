#pragma once

#include "host/config.h"
#include "host/exports.h"
#include "host/imports.h"
#include "host/post_office.h"

namespace zipc::host {

// What all of a process's host domains, interfaces and keys share. Each of them keeps it alive.
struct Runtime {
    Runtime(std::shared_ptr<Node> shared_node, const Settings& settings)
        : node(std::move(shared_node)),
          imports(*node, settings.cache),
          copier(settings.copy),
          exports(*node),
          post_office(node->server())
    {
    }

    const std::shared_ptr<Node> node;
    Imports imports;
    Copier copier;
    Exports exports;
    PostOffice post_office;
};

}  // namespace zipc::host
