#pragma once

#include <unistd.h>

#include <cerrno>
#include <filesystem>

namespace zipc::tool {

// Touches nothing. If the answer is no, errno says why.
inline bool could_write(const std::filesystem::path& file)
{
    std::error_code unknown;
    if (std::filesystem::is_directory(file, unknown)) {
        errno = EISDIR;
        return false;
    }
    return ::access(file.c_str(), W_OK) == 0 ||
           (errno == ENOENT && !file.empty() &&
            ::access((file.parent_path() / ".").c_str(), W_OK) == 0);
}

}  // namespace zipc::tool
