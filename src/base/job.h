#pragma once

// What the processes of a job tell 'zipc run'. It needs neither UCX nor the C++ runtime, so that
// the loader can use it too.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace zipc::job {

// "PID,STDERR:PATH". The first process to open a transport, or to say why it cannot, removes that
// file. If it is still there when process PID exits, none has.
inline constexpr const char* marker_variable = "ZIPC_RUN_MARKER";

// It changes if the job redirects standard error, perhaps into its own data.
inline unsigned long long identity_of_stderr() noexcept
{
    struct stat facts {};
    return ::fstat(STDERR_FILENO, &facts) == 0 ? (facts.st_dev << 40U) ^ facts.st_ino : 0;
}

// Under --summary, a directory for each process's counters, and for one file of events.
inline constexpr const char* summary_variable = "ZIPC_SUMMARY_DIR";
inline constexpr const char* events_file = "events";

enum class Event : char {
    loaded = 'L',   // UCX has the module. The text is UCX_TLS.
    refused = 'R',  // UCX goes without it. The text has the cause and the remedy.
    selected = 'S'  // A worker has opened one of the transports.
};

inline void remove_marker() noexcept
{
    const char* marker = ::secure_getenv(marker_variable);
    if (const char* colon = marker != nullptr ? std::strchr(marker, ':') : nullptr) {
        ::unlink(colon + 1);
    }
}

// Under a small limit on file size, a write would end the process with SIGXFSZ.
inline bool may_write(std::size_t size) noexcept
{
    rlimit limit{};
    return ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= size;
}

inline void note(Event event, const char* text = "") noexcept
{
    constexpr std::size_t room_for_other_writers = 256 << 10;
    if (event != Event::loaded) {
        remove_marker();
    }
    const char* directory = ::secure_getenv(summary_variable);
    if (directory == nullptr) {
        return;
    }
    std::array<char, 4096> line{};
    std::snprintf(line.data(), line.size(), "%s/%s", directory, events_file);
    const int file = ::open(line.data(), O_WRONLY | O_APPEND | O_CLOEXEC);
    const int length =
        std::snprintf(line.data(), line.size(), "%c%.600s\n", static_cast<char>(event), text);
    std::replace_if(
        line.begin(), line.begin() + length - 1, [](unsigned char letter) { return letter < ' '; },
        '?');
    if (file < 0) {
        return;
    }
    if (may_write(static_cast<std::size_t>(::lseek(file, 0, SEEK_END)) + room_for_other_writers)) {
        [[maybe_unused]] const ssize_t written = ::write(file, line.data(), length);
    }
    ::close(file);
}

}  // namespace zipc::job
