#include "peer/socket.h"

#include <sys/socket.h>

#include <cstddef>
#include <cstdio>

namespace zipc {

Result<SocketName> SocketName::of(ProcessId process, const std::string& directory)
{
    SocketName name;
    name.address_.sun_family = AF_UNIX;
    auto& path = name.address_.sun_path;
    const auto length = static_cast<std::size_t>(
        std::snprintf(path, sizeof(path), "%s/zipc-%016llx", directory.c_str(), raw(process)));
    if (length >= sizeof(path)) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "UCX_ZIPC_DIR is too long for a socket's path; use at most %zu characters",
                       sizeof(path) - 1 - (length - directory.size()));
    }
    if (directory.empty()) {
        path[0] = '\0';
    }
    name.size_ = offsetof(sockaddr_un, sun_path) + length;
    return name;
}

Result<Descriptor> SocketName::listen() const
{
    Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!socket.valid()) {
        return system_failure("create a socket");
    }
    if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address_), size_) != 0 ||
        ::listen(socket.get(), SOMAXCONN) != 0) {
        Error error = system_failure("listen for peers");
        if (is_file()) {
            error.text += std::string(" at ") + address_.sun_path +
                          "; set UCX_ZIPC_DIR to an existing, writable directory";
        }
        return error;
    }
    return socket;
}

Result<Descriptor> SocketName::connect(std::chrono::milliseconds timeout) const
{
    Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    if (!socket.valid()) {
        return system_failure("create a socket");
    }
    // Connecting waits only while the listener's backlog is full.
    const timeval limit{timeout.count() / 1000, timeout.count() % 1000 * 1000};
    ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    if (TEMP_FAILURE_RETRY(
            ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address_), size_)) == 0) {
        return socket;
    }
    if (errno == ECONNREFUSED || errno == ENOENT) {
        return failure(UCS_ERR_UNREACHABLE,
                       "the peer has exited or closed UCX, or its socket cannot be seen from here; "
                       "containers must share a network namespace or UCX_ZIPC_DIR");
    }
    return system_failure("connect to a peer");
}

void SocketName::remove_file() const noexcept
{
    if (is_file()) {
        ::unlink(address_.sun_path);
    }
}

Result<pid_t> pid_of_same_user(const Descriptor& socket)
{
    ucred peer{};
    socklen_t size = sizeof(peer);
    if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
        return system_failure("identify a peer");
    }
    // In a user namespace, every user that is not mapped shows as the overflow uid.
    constexpr uid_t overflow_uid = 65534;
    if (peer.uid != ::geteuid() || peer.uid == overflow_uid) {
        return failure(UCS_ERR_REJECTED,
                       "the peer runs as uid %u and this process as uid %u; "
                       "run both as one user, other than 'nobody'",
                       peer.uid, ::geteuid());
    }
    return peer.pid;
}

}  // namespace zipc
