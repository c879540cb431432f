#pragma once

#include "cuda/driver/context.h"
#include "cuda/import/import.h"
#include "window/remote_window.h"

namespace zipc::cuda {

// Opens peers' cudaMalloc memory. Threads may share it.
//
// The driver refuses a handle while this process has an earlier allocation open that lay at the
// same addresses in the owner, and while another context has any of that owner's handles open. If
// the mapping in the way is zipc's own, the status is UCS_ERR_BUSY, and otherwise
// UCS_ERR_ALREADY_EXISTS.
class LegacyImports {
public:
    // Has the cache drop the mappings of freed memory, and streams release what has drained.
    using DropOutdated = std::function<void()>;

    LegacyImports(Closer& closer, DropOutdated drop_outdated);

    // Fails if the driver is known to refuse the window because of a mapping of ours.
    Outcome check_not_blocked(const RemoteWindow& window, CUdevice device) const;

    // `range` is the allocation in its owner. The context must be current.
    Imported import(const RemoteWindow& window, Range range, const CUipcMemHandle& handle,
                    const std::shared_ptr<Context>& context);

private:
    struct Registry;
    class LegacyImport;

    Outcome clear_the_way(const RemoteWindow& window, Range range, CUdevice device);

    Closer& closer_;
    const DropOutdated drop_outdated_;
    const std::shared_ptr<Registry> registry_;  // Imports that wait to be closed have a share.
};

}  // namespace zipc::cuda
