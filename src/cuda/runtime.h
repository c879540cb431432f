#pragma once

#include "cuda/config.h"
#include "cuda/exports.h"
#include "cuda/opener.h"

namespace zipc::cuda {

// What all of a process's GPU domains, interfaces and keys share. Each of them keeps it alive.
struct Runtime {
    static Result<std::shared_ptr<Runtime>> start(std::shared_ptr<Node> node, CacheLimits limits,
                                                  const Settings& settings)
    {
        auto reaper = Reaper::start();
        if (!reaper) {
            return reaper.error();
        }
        return std::make_shared<Runtime>(std::move(node), std::move(*reaper), limits, settings);
    }

    Runtime(std::shared_ptr<Node> shared_node, std::unique_ptr<Reaper> started, CacheLimits limits,
            const Settings& chosen)
        : settings(chosen),
          node(std::move(shared_node)),
          reaper(std::move(started)),
          contexts(settings.uses_kernel),
          opener(*node, *reaper),
          imports(*node, limits),
          exports(*node, contexts, *reaper),
          // A revoked mapping that copies still hold is the reaper's to watch.
          revocations(node->on_revocation([this] { reaper->poke(); }))
    {
    }

    // Leases the mapping of the allocation that backs the window. A hit calls no driver function.
    Result<Imports::Lease> map(const RemoteWindow& window, const std::shared_ptr<Context>& context)
    {
        return imports.map({window.backing(), context->id()}, window, [&]() -> Result<PeerMapping> {
            const auto scope = context->enter();
            if (!scope) {
                return scope.error();
            }
            return opener.open(window, context);
        });
    }

    const Settings settings;
    const std::shared_ptr<Node> node;
    const std::unique_ptr<Reaper> reaper;
    Contexts contexts;
    Opener opener;
    Imports imports;
    Exports exports;
    const Subscription revocations;
};

}  // namespace zipc::cuda
