#pragma once

#include "base/bytes.h"
#include "base/shared_heap.h"

#include <sys/types.h>

namespace zipc::heap {

// Segments start and end on a huge page.
constexpr std::size_t huge_page = 2 * MiB;

// Why no more can be shared, with the remedy; or null.
using Shortage = const char*;

// The memfd behind a segment. Its descriptor is the program's to close, so it is checked before
// use.
class SegmentFile {
public:
    // Makes a file and maps it at a new address, which goes into `bytes`.
    Shortage create(Bytes& bytes) noexcept;

    // Maps a part of it again, over whatever the program has put there.
    [[nodiscard]] bool map(Bytes bytes, std::size_t offset) const noexcept;

    [[nodiscard]] bool is_open() const noexcept;
    [[nodiscard]] HeapSegmentId id() const noexcept { return id_; }
    [[nodiscard]] int descriptor() const noexcept { return descriptor_; }
    [[nodiscard]] ino_t inode() const noexcept { return inode_; }
    void close() noexcept;

private:
    Shortage open(Bytes bytes) noexcept;

    HeapSegmentId id_ = HeapSegmentId::none;
    int descriptor_ = -1;
    dev_t device_ = 0;
    ino_t inode_ = 0;
};

}  // namespace zipc::heap
