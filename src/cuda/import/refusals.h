#pragma once

#include "base/clock.h"
#include "cuda/driver/driver.h"
#include "window/remote_window.h"

namespace zipc::cuda {

// Remembers which of peers' memory could not be mapped, and why, so that each message does not pay
// for a request to the owner and a failing open. Threads may share it.
class Refusals {
public:
    // Fails as the last attempt did, unless it is time for another.
    Outcome check(const RemoteWindow& window, CUdevice device);

    void note_failure(const RemoteWindow& window, CUdevice device, const Error& error);
    void note_success(const RemoteWindow& window, CUdevice device);

private:
    // With no window id, it stands for all of the owner's memory of that class.
    using Subject = std::tuple<ProcessId, MemoryClass, CUdevice, WindowId>;

    struct Refusal {
        Error error{};
        Clock::time_point until;
        Clock::duration next_pause{};
    };

    static Subject subject_of(const RemoteWindow& window, CUdevice device, WindowId allocation);

    std::mutex mutex_;
    std::map<Subject, Refusal> refusals_;
};

}  // namespace zipc::cuda
