#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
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

// A pattern for mkstemp or mkdtemp.
inline std::string temporary_name(const std::string& stem)
{
    const char* directory = std::getenv("TMPDIR");
    return std::filesystem::absolute(directory != nullptr && *directory != '\0' ? directory
                                                                                : "/tmp") /
           (stem + "-XXXXXX");
}

}  // namespace zipc::tool
