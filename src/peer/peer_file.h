#pragma once

#include "base/descriptor.h"

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace zipc {

// The number of a descriptor in another process.
enum class FileNumber : std::int32_t { none = -1 };

inline FileNumber number_of(const Descriptor& file) noexcept
{
    return FileNumber{file.get()};
}

// Opens another process's memfd through /proc, which needs no answer from that process. The pid and
// the number may have come to mean anything, so the file must carry a label that no other does.
// The descriptor is invalid if it does not, or if the kernel refuses.
//
// The peer may replace the file between the look at its label and the opening. So the caller must
// confirm what it got, by the file's contents or, more slowly, by has_label().
Descriptor open_peer_memfd(pid_t pid, FileNumber number, const std::string& label);

bool has_label(const Descriptor& memfd, const std::string& label);

// The same for a descriptor of this process that the application may have closed and reused.
Descriptor open_own_memfd(FileNumber number, const std::string& label);

}  // namespace zipc
