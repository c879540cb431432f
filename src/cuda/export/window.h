#pragma once

#include "cuda/export/exports.h"

namespace zipc::cuda {

// Where a local buffer lies.
struct Residence {
    CUdevice device;
    CUcontext context;  // To compare only: it may have been destroyed since.
    Range range;        // What a transfer may touch.
    bool is_virtual;
    bool is_on_host;
};

// Asks the driver. The range holds the buffer's start, and for virtual memory ends at the first
// hole.
Result<Residence> residence_of(Range buffer);

// Registered GPU memory of this process. Registering calls no driver function; the work is done
// when it is packed into a key, or used as a local buffer. Threads may share it.
//
// The registration is not the buffer. UCP caches registrations, and rounds them, so one may begin
// in a neighbouring allocation or cover pieces that are since unmapped. Over virtual memory it may
// also end before the buffer does. So only the memory under the buffer itself is ever looked at.
class Window {
public:
    Window(Exports& exports, Range range) noexcept : exports_(exports), range_(range) {}

    // Memory that peers cannot map gets a key that says so, and UCP then carries it otherwise.
    [[nodiscard]] Key key(std::optional<Range> wanted);

    Result<Residence> residence(Range buffer);

private:
    // The part of the registration that lies in one allocation, as peers know it.
    struct Extent {
        Range range;
        std::shared_ptr<const Exports::Listed> allocation;  // Null if the range is empty.
        WindowTable::Listing listing;
    };

    [[nodiscard]] Range buffer_for(std::optional<Range> wanted) const;
    [[nodiscard]] Range bounds(bool is_virtual) const noexcept;
    Result<const Extent*> extent_over(Range buffer);
    const Extent* known_extent_over(Range buffer);
    void remember(Residence residence);

    Exports& exports_;
    const Range range_;

    std::mutex mutex_;                          // Guards all below.
    std::map<Exports::Place, Extent> extents_;  // By the place of their allocations.
    std::map<Address, Residence> residences_;  // Disjoint, and true while the count of frees stays.
    std::uint64_t frees_ = 0;
};

}  // namespace zipc::cuda
