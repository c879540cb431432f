#include "peer/socket.h"

#include <dirent.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <ucs/sys/uid.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>

namespace zipc {
namespace {

// The host is part of each name: in a directory that hosts share, others' sockets look stale.
std::array<char, 16> name_prefix() noexcept
{
    std::array<char, 16> prefix{};
    std::snprintf(prefix.data(), prefix.size(), "%s%08x-", socket_name_start,
                  static_cast<std::uint32_t>(ucs_get_system_id()));
    return prefix;
}

// A user namespace shows every user that it leaves unmapped as the overflow uid.
bool may_stand_for_other_users(uid_t user)
{
    static const uid_t overflow_uid = [] {
        constexpr uid_t usual_overflow_uid = 65534;
        uid_t value = 0;
        return std::ifstream("/proc/sys/kernel/overflowuid") >> value ? value : usual_overflow_uid;
    }();
    if (user != overflow_uid) {
        return false;
    }
    std::ifstream map("/proc/self/uid_map");
    std::uint64_t mapped = 0;
    for (std::uint64_t inside = 0, outside = 0, count = 0; map >> inside >> outside >> count;) {
        mapped += count;
    }
    return mapped < UINT32_MAX;
}

}  // namespace

SocketSpace socket_space(const std::string& directory) noexcept
{
    struct stat facts {};
    ::stat(directory.empty() ? "/proc/self/ns/net" : directory.c_str(), &facts);
    return SocketSpace{mix(mix(1, facts.st_dev), facts.st_ino)};
}

std::uint64_t identify_surroundings(SocketSpace space) noexcept
{
    std::uint64_t hash = mix(raw(space), ::geteuid());
    for (const char* path : {"/proc/self/ns/pid", "/proc/self/ns/user"}) {
        struct stat facts {};
        ::stat(path, &facts);
        hash = mix(hash, facts.st_ino);
    }
    return hash;
}

// Connecting a datagram socket is refused only where nothing is bound, and wakes nobody.
void remove_stale_sockets(const std::string& directory) noexcept
{
    if (directory.empty()) {
        return;
    }
    const std::unique_ptr<DIR, int (*)(DIR*)> entries(::opendir(directory.c_str()), ::closedir);
    const Descriptor probe(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const auto prefix = name_prefix();
    while (const dirent* entry = entries ? ::readdir(entries.get()) : nullptr) {
        sockaddr_un address{AF_UNIX, {}};
        auto& path = address.sun_path;
        struct stat facts {};
        if (std::strncmp(entry->d_name, prefix.data(), std::strlen(prefix.data())) == 0 &&
            std::snprintf(path, sizeof(path), "%s/%s", directory.c_str(), entry->d_name) <
                static_cast<int>(sizeof(path)) &&
            ::lstat(path, &facts) == 0 && S_ISSOCK(facts.st_mode) && facts.st_uid == ::geteuid() &&
            ::connect(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0 &&
            errno == ECONNREFUSED) {
            ::unlink(path);
        }
    }
}

Result<SocketName> SocketName::of(ProcessId process, const std::string& directory)
{
    SocketName name;
    name.address_.sun_family = AF_UNIX;
    auto& path = name.address_.sun_path;
    const auto length = static_cast<std::size_t>(std::snprintf(
        path, sizeof(path), "%s/%s%016llx", directory.c_str(), name_prefix().data(), raw(process)));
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

SocketName SocketName::for_waking(ProcessId process, IfaceId iface) const noexcept
{
    constexpr std::size_t digits = 16;
    SocketName name = *this;
    char* end = name.address_.sun_path + (size_ - offsetof(sockaddr_un, sun_path));
    std::snprintf(end - digits, digits + 1, "%016llx", raw(mix(raw(process), raw(iface) + 1)));
    return name;
}

Result<Descriptor> SocketName::bind(int type) const
{
    Descriptor socket(::socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!socket.valid()) {
        return system_failure("create a socket");
    }
    if (::bind(socket.get(), address(), size_) != 0 ||
        (type != SOCK_DGRAM && ::listen(socket.get(), SOMAXCONN) != 0)) {
        Error error = system_failure("listen for peers");
        if (is_file()) {
            remove_file();
            error.text += std::string(" at ") + address_.sun_path +
                          "; set UCX_ZIPC_DIR to an existing, writable directory";
        }
        return error;
    }
    return socket;
}

Result<Descriptor> SocketName::listen() const
{
    return bind(SOCK_SEQPACKET);
}

Result<Descriptor> SocketName::bind_for_datagrams() const
{
    return bind(SOCK_DGRAM);
}

int SocketName::send(const Descriptor& socket, std::byte content) const noexcept
{
    constexpr int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    return ::sendto(socket.get(), &content, 1, flags, address(), size_) == 1 ? 0 : errno;
}

int SocketName::probe(const Descriptor& socket) const noexcept
{
    return ::connect(socket.get(), address(), size_) == 0 ? 0 : errno;
}

Result<Descriptor> SocketName::connect(std::chrono::milliseconds timeout) const
{
    const bool waits = timeout.count() > 0;
    Descriptor socket(
        ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | (waits ? 0 : SOCK_NONBLOCK), 0));
    if (!socket.valid()) {
        return system_failure("create a socket");
    }
    if (waits) {
        const timeval limit{timeout.count() / 1000, timeout.count() % 1000 * 1000};
        ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    }
    if (TEMP_FAILURE_RETRY(::connect(socket.get(), address(), size_)) == 0) {
        return socket;
    }
    if (errno == EAGAIN) {
        return quiet_failure(UCS_ERR_NO_RESOURCE);
    }
    if (errno == ECONNREFUSED || errno == ENOENT) {
        return failure(UCS_ERR_UNREACHABLE, "the peer has exited or closed UCX");
    }
    if (errno == EACCES) {
        return failure(UCS_ERR_REJECTED,
                       "this process may not use the peer's socket in UCX_ZIPC_DIR; "
                       "run both as one user");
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
    if (peer.uid != ::geteuid() || may_stand_for_other_users(peer.uid)) {
        return failure(UCS_ERR_REJECTED,
                       "uid %u does not connect with uid %u; run both processes as one user, "
                       "and in a user namespace as a mapped one other than 'nobody'",
                       ::geteuid(), peer.uid);
    }
    return peer.pid;
}

}  // namespace zipc
