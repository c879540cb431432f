#pragma once

#include "cuda/exports.h"

namespace zipc::cuda {

// Where a local buffer lies.
struct Residence {
    CUdevice device;
    CUcontext context;  // To compare only: it may have been destroyed since.
    Range range;        // What a transfer may touch.
    bool is_virtual;
};

// Asks the driver.
Result<Residence> residence_of(Address buffer);

// Registered GPU memory of this process. Registering calls no driver function; the work is done
// when it is first packed into a key, or first used as a local buffer. Threads may share it.
//
// UCP means to register the whole allocation around a buffer, but for virtual memory the driver
// tells it of one piece only. So a window of virtual memory stretches to the range that UCP then
// really packs or transfers.
class Window {
public:
    Window(Exports& exports, Range range) noexcept : exports_(exports), range_(range) {}

    // Memory that peers cannot map gets a key that says so, and UCP then carries it otherwise.
    [[nodiscard]] Key key(std::optional<Range> wanted);

    Result<Residence> residence(Range buffer);

private:
    struct Extent {
        Range range;
        bool is_stretched;                                  // Beyond the registration.
        std::shared_ptr<const Exports::Listed> allocation;  // Null if the range is empty.
        WindowTable::Listing listing;
    };

    // Over the registration, or else over at least the range that it is stretched to.
    Result<const Extent*> extent_over(std::optional<Range> stretched, Range packed);
    void stretch_over(Range buffer);

    Exports& exports_;
    const Range range_;

    std::mutex mutex_;  // Guards all below.
    std::optional<Residence> residence_;
    std::uint64_t frees_at_stretch_ = 0;
    std::list<Extent> extents_;
};

}  // namespace zipc::cuda
