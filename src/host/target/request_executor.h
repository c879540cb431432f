#pragma once

#include "host/mem/own_windows.h"
#include "host/shm/connection_layout.h"
#include "peer/process_memory.h"

#include <functional>

namespace zipc::host {

// Carries out the requests in one connection's ring, and trusts nothing in it. Progress and the
// service thread both call it.
class RequestExecutor {
public:
    RequestExecutor(RequestRing& ring, Bytes wide_area, const ProcessMemory& initiator) noexcept
        : ring_(ring), wide_area_(wide_area), initiator_(initiator)
    {
    }

    [[nodiscard]] bool has_request() const noexcept
    {
        const std::uint32_t position = served_.load(std::memory_order_relaxed);
        return ring_.slot_at(position).state.load().number == position + 1;
    }

    // Serves requests until they weigh `budget` bytes, and gives their weight: 0 if another thread
    // is at it. When none is left, it goes on if await_next() says that one has come.
    std::size_t serve(OwnWindows& windows, std::size_t budget,
                      const std::function<bool()>& await_next = {});

private:
    ucs_status_t pull_chunk(const OwnWindows::Hold& hold, const RequestRing::Request& request,
                            RequestRing::Pull pull) noexcept;

    RequestRing& ring_;
    const Bytes wide_area_;
    std::atomic<std::uint32_t> served_{0};  // Written under the mutex.
    std::mutex mutex_;
    std::size_t pulled_ = 0;  // Of the oldest request.
    const ProcessMemory initiator_;
};

}  // namespace zipc::host
