#pragma once

#include "base/descriptor.h"
#include "base/ids.h"
#include "base/result.h"

#include <sys/types.h>

#include <optional>

namespace zipc {

// One byte of one file. System V segments count as files, with their ids as inodes.
struct FilePosition {
    dev_t device = 0;
    ino_t inode = 0;
    std::uint64_t offset = 0;

    [[nodiscard]] FilePosition operator+(std::size_t bytes) const noexcept
    {
        return {device, inode, offset + bytes};
    }
    friend bool operator==(const FilePosition& left, const FilePosition& right) noexcept
    {
        return left.device == right.device && left.inode == right.inode &&
               left.offset == right.offset;
    }
};

// Asks the kernel what this process has mapped at an address. Nothing else can tell: UCX's memory
// hooks miss mremap onto an address, and every direct system call. Threads may share it.
class MemoryMap {
public:
    enum class Path : bool { skip, read };

    struct SharedFile {
        FilePosition start;  // Of the range that was asked about.
        std::string path;
    };

    MemoryMap();

    // From Linux 6.11, a lookup is one system call. Before that it reads /proc/self/maps, which can
    // take a millisecond.
    [[nodiscard]] bool is_quick() const noexcept { return maps_.valid(); }

    // The file that is mapped, shared and writable, under the whole range. UCS_ERR_UNREACHABLE,
    // with no text, means that there is none, and UCS_ERR_UNSUPPORTED that there is no /proc to
    // ask.
    Result<SharedFile> file_under(Range range, Path path = Path::skip) const;

    // The mapping around the address, if it is anonymous and writable, so that no access to it can
    // fault. Empty otherwise, or unless is_quick().
    [[nodiscard]] Range anonymous_area_at(Address address) const noexcept;

    // Whether exactly this range is one mapping of a memfd with that label. It is quick on any
    // kernel, but says no if mprotect or madvise has split the mapping.
    [[nodiscard]] static bool is_whole_memfd(Range range, const std::string& label);

private:
    Descriptor maps_;  // Valid if the kernel answers queries on it.
};

}  // namespace zipc
