#pragma once

#include "cuda/peer_mapping.h"
#include "cuda/pool_import.h"

namespace zipc::cuda {

// Fetches an allocation's handles from its owner, and opens them.
class Opener {
public:
    Opener(Node& node, Reaper& reaper) noexcept : node_(node), reaper_(reaper) {}

    // The context must be current.
    Result<PeerMapping> open(const RemoteWindow& window, const std::shared_ptr<Context>& context);

private:
    Result<Handles> fetch(const RemoteWindow& window, std::size_t first_piece) const;
    Imported open_by_kind(const RemoteWindow& window, Handles& handles,
                          const std::shared_ptr<Context>& context);

    Node& node_;
    Reaper& reaper_;
    ImportedPools pools_;
};

}  // namespace zipc::cuda
