#include "host/imports.h"

namespace zipc::host {

Result<Imports::Cache::Lease> Imports::map(const RemoteWindow& window, Link::Timeout timeout)
{
    auto lease = cache_.acquire(window.backing(), [&] {
        // Dead entries go first, so that they cannot push live ones out.
        if (window.owner()->take_revocations()) {
            drop_outdated();
        }
        return PeerMapping::open(window, timeout);
    });
    if (!lease) {
        return lease;
    }
    // The owner's notice may have been heard just before the entry went in.
    if ((*lease)->is_outdated()) {
        drop_outdated();
    }
    if (!(*lease)->covers(window.key().range)) {
        return failure(UCS_ERR_INVALID_PARAM, "pid %d listed a window outside its allocation",
                       window.owner()->link().pid());
    }
    return lease;
}

void Imports::drop_outdated()
{
    cache_.invalidate_if(
        [](const GlobalWindowId&, const PeerMapping& mapping) { return mapping.is_outdated(); });
}

}  // namespace zipc::host
