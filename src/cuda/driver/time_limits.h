#pragma once

#include <chrono>

// How long zipc_cuda waits for things that may never happen, and how often it looks for others.

namespace zipc::cuda {

// A close takes about half a millisecond, unless it waits for a kernel.
inline constexpr std::chrono::milliseconds usual_close{5};

// For a close that stands in the way of a transfer. Then the bytes go through host memory.
inline constexpr std::chrono::milliseconds wait_for_close{100};

// For any one close, when UCX is closed or the process exits.
inline constexpr std::chrono::milliseconds wait_at_shutdown{500};

// For an owner's word that its memory still exists. A stopped owner has freed nothing.
inline constexpr std::chrono::milliseconds wait_for_validation{100};

// For a peer's word that its puts with revoked keys have ended. If it is stopped, the copies that
// it had submitted have run by then.
inline constexpr std::chrono::milliseconds wait_for_writer{1000};

// Between looks for drained copies, and for memory that was freed unseen by UCX's hooks.
inline constexpr std::chrono::milliseconds review_period{20};

}  // namespace zipc::cuda
