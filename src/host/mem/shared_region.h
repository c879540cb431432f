#pragma once

#include "base/ids.h"
#include "base/mapping.h"
#include "base/memory_map.h"

namespace zipc::host {

// Where in some shared memory of the application's a range of addresses starts.
struct SharedPlace {
    static constexpr std::int32_t in_a_file = -1;

    std::uint64_t offset;
    std::uint64_t ipc_namespace;  // In which alone the segment's id means anything.
    std::int32_t segment;
};

struct SharedRegion {
    FilePosition start;
    SharedPlace place;

    // Opened with O_PATH. Closing any other kind would drop the application's locks on the file.
    Descriptor file;
};

// Finds the writable memfd, tmpfs or hugetlbfs file or System V segment that this process has
// mapped under the whole range. The error has no text if the memory is simply not of that kind.
// Only with UCS_ERR_UNREACHABLE is it a finding about the memory, and not a passing shortage.
Result<SharedRegion> find_shared_region(const MemoryMap& map, Range range);

// What a peer makes of it.
struct MappedRegion {
    Mapping mapping;
    std::size_t start;  // Of the range, in the mapping.
};
Result<MappedRegion> map_shared_region(const SharedPlace& place, const Descriptor* file,
                                       std::size_t length);

}  // namespace zipc::host
