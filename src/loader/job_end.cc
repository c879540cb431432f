// 'zipc run' becomes the job's first process, so it is that process which says, as it exits, that
// the job never opened zipc.

#include "base/job.h"
#include "loader/module_loader.h"

#include <poll.h>
#include <sys/syscall.h>

#include <climits>
#include <cstdint>
#include <string_view>

namespace zipc::loader {
namespace {

// Read at the start, since _exit may come from a signal handler or from the child of a vfork.
pid_t first_process = 0;
unsigned long long first_stderr = 0;
std::array<char, PATH_MAX> marker_path{};
void (*next_exit)(int) = nullptr;

[[gnu::constructor]] void read_marker() noexcept
{
    next_exit = reinterpret_cast<void (*)(int)>(::dlsym(RTLD_NEXT, "_exit"));
    if (const char* marker = ::secure_getenv(job::marker_variable)) {
        char* rest = nullptr;
        first_process = static_cast<pid_t>(std::strtol(marker, &rest, 10));
        first_stderr = *rest == ',' ? std::strtoull(rest + 1, &rest, 10) : 0;
        std::snprintf(marker_path.data(), marker_path.size(), "%s", *rest == ':' ? rest + 1 : "");
    }
}

// A pipe with no reader would change the exit status, and a full one would hang the exit.
bool can_write_to_stderr() noexcept
{
    pollfd stream{STDERR_FILENO, POLLOUT, 0};
    return job::identity_of_stderr() == first_stderr && ::poll(&stream, 1, 0) == 1 &&
           stream.revents == POLLOUT && job::may_write(SIZE_MAX);
}

[[gnu::destructor]] void say_if_unused() noexcept
{
    constexpr std::string_view line =
        "zipc: the job ran without zipc, since none of its processes on this host opened it; "
        "for MPI add --mpi openmpi or --mpi mpich, and otherwise --summary says why\n";
    if (first_process == ::getpid() && ::unlink(marker_path.data()) == 0 && can_write_to_stderr()) {
        [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
    }
}

}  // namespace

// Some shells end this way, which runs no destructor.
ZIPC_LOADER_EXPORT void _exit(int status)
{
    say_if_unused();
    if (next_exit != nullptr) {
        next_exit(status);
    }
    for (;;) {
        ::syscall(SYS_exit_group, status);
    }
}

}  // namespace zipc::loader
