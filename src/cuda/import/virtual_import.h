#pragma once

#include "cuda/import/import.h"

namespace zipc::cuda {

using FetchHandles = std::function<Result<Handles>(std::size_t first_piece)>;

// Maps a peer's virtual memory for a device, fetching more handles as these run out.
Imported import_virtual(Handles& handles, const FetchHandles& fetch, CUdevice device,
                        Closer& closer);

}  // namespace zipc::cuda
