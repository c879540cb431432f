#pragma once

#include "base/descriptor.h"
#include "base/ids.h"
#include "base/result.h"

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#include <chrono>
#include <string>

namespace zipc {

inline constexpr const char* socket_name_start = "zipc-";

// Stands for a network namespace or a directory: processes in different ones may not see each
// other's sockets.
enum class SocketSpace : std::uint64_t {};
SocketSpace socket_space(const std::string& directory) noexcept;

// Equal in processes that have the same user, socket space, and PID and user namespaces.
std::uint64_t identify_surroundings(SocketSpace space) noexcept;

// Removes the sockets of this host's processes that ended with no clean-up.
void remove_stale_sockets(const std::string& directory) noexcept;

// Where a process listens for requests, or one of its threads for wakeups: an abstract name, which
// vanishes with the process, or a file in a directory that containers share.
class SocketName {
public:
    static Result<SocketName> of(ProcessId process, const std::string& directory);

    // The name of the same length for waking an interface of another process, or with no interface,
    // its service thread. It does not allocate.
    [[nodiscard]] SocketName for_waking(ProcessId process, IfaceId iface) const noexcept;

    Result<Descriptor> listen() const;
    Result<Descriptor> bind_for_datagrams() const;

    // Waits only while the listener's backlog is full, and then gives UCS_ERR_NO_RESOURCE.
    Result<Descriptor> connect(std::chrono::milliseconds timeout) const;

    // Each takes a datagram socket and gives 0 or an errno. Probing wakes nobody.
    [[nodiscard]] int send(const Descriptor& socket, std::byte content) const noexcept;
    [[nodiscard]] int probe(const Descriptor& socket) const noexcept;

    void remove_file() const noexcept;

private:
    SocketName() = default;
    Result<Descriptor> bind(int type) const;
    [[nodiscard]] bool is_file() const noexcept { return address_.sun_path[0] != '\0'; }
    [[nodiscard]] const sockaddr* address() const noexcept
    {
        return reinterpret_cast<const sockaddr*>(&address_);
    }

    sockaddr_un address_{};
    std::size_t size_ = 0;
};

// The pid at the other end, as the kernel vouches for it; 0 if it is in another PID namespace.
// Abstract sockets have no permissions, so this is also where other users are turned away.
Result<pid_t> pid_of_same_user(const Descriptor& socket);

}  // namespace zipc
