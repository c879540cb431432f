#pragma once

#include "cuda/import/legacy_import.h"
#include "cuda/import/peer_mapping.h"
#include "cuda/import/pool_import.h"
#include "cuda/import/refusals.h"

namespace zipc::cuda {

// Fetches an allocation's handles from its owner, and opens them.
class Opener {
public:
    Opener(std::shared_ptr<LocalProcess> process, Closer& closer,
           LegacyImports::DropOutdated drop_outdated)
        : process_(std::move(process)), closer_(closer), legacy_(closer, std::move(drop_outdated))
    {
    }

    // UCS_ERR_BUSY means that it will succeed once an earlier mapping of ours has been closed.
    Result<PeerMapping> open(const RemoteWindow& window, const std::shared_ptr<Context>& context);

private:
    Result<PeerMapping> fetch_and_open(const RemoteWindow& window,
                                       const std::shared_ptr<Context>& context);
    Result<Handles> fetch(const RemoteWindow& window, std::size_t first_piece) const;
    Imported open_by_kind(const RemoteWindow& window, Handles& handles,
                          const std::shared_ptr<Context>& context);

    const std::shared_ptr<LocalProcess> process_;
    Closer& closer_;
    Refusals refusals_;
    LegacyImports legacy_;
    ImportedPools pools_;
};

}  // namespace zipc::cuda
