#pragma once

#include "host/peer_mapping.h"
#include "rcache/cache.h"

namespace zipc::host {

// The initiator's side of host memory: peers' allocations, mapped for as long as they are offered.
class Imports {
public:
    using Cache = MappingCache<GlobalWindowId, PeerMapping, GlobalWindowId::Hash>;

    Imports(Node& node, CacheLimits limits)
        : cache_(limits), revocations_(node.on_revocation([this] { drop_outdated(); }))
    {
    }

    [[nodiscard]] Cache& cache() noexcept { return cache_; }

    // Leases the mapping of the allocation that backs the window.
    Result<Cache::Lease> map(const RemoteWindow& window, Link::Timeout timeout);

private:
    void drop_outdated();

    Cache cache_;
    Subscription revocations_;
};

}  // namespace zipc::host
