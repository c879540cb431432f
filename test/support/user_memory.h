#pragma once

#include "base/bytes.h"

#include <string>

namespace zipc::test {

enum class MemorySource {
    memfd,
    named_shm,     // Its descriptor is closed.
    unlinked_shm,  // Its descriptor is open.
    system_v,
    tmpfs_file,  // Mapped from some way into the file.
    hugetlbfs,
    anonymous,
    private_file,
};

// Zeroed pages that the application mapped, not UCX.
class UserMemory {
public:
    // Removes the named files of a process that ended with no clean-up. Its pid will come back.
    static void remove_files_of(pid_t pid);

    // Replaces whatever is mapped at `fixed`, if that is given.
    UserMemory(MemorySource source, std::size_t size, std::byte* fixed = nullptr);
    UserMemory(const UserMemory&) = delete;
    UserMemory& operator=(const UserMemory&) = delete;
    ~UserMemory();

    // Moves the pages onto another address, by a system call that UCX's hooks do not see.
    void move_onto(std::byte* target);

    // Leaves the pages to whoever unmaps their address, as moving does.
    void abandon() { bytes_ = {}; }

    static bool has_huge_pages();

    // Text that shows in /proc/self/maps of whoever maps such memory.
    static std::string label(MemorySource source);

    [[nodiscard]] Bytes bytes() const { return bytes_; }
    [[nodiscard]] int file() const { return file_; }

private:
    MemorySource source_;
    std::string path_;
    int file_ = -1;
    Bytes bytes_;
};

}  // namespace zipc::test
