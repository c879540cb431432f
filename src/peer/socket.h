#pragma once

#include "base/descriptor.h"
#include "base/ids.h"
#include "base/result.h"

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

// Removes the sockets of this host's processes that ended with no clean-up.
void remove_stale_sockets(const std::string& directory) noexcept;

// Where a process's service thread listens: an abstract name, which vanishes with the process, or
// a file in a directory that containers share.
class SocketName {
public:
    static Result<SocketName> of(ProcessId process, const std::string& directory);

    Result<Descriptor> listen() const;
    Result<Descriptor> connect(std::chrono::milliseconds timeout) const;
    void remove_file() const noexcept;

private:
    SocketName() = default;
    [[nodiscard]] bool is_file() const noexcept { return address_.sun_path[0] != '\0'; }

    sockaddr_un address_{};
    std::size_t size_ = 0;
};

// The pid at the other end, as the kernel vouches for it; 0 if it is in another PID namespace.
// Abstract sockets have no permissions, so this is also where other users are turned away.
Result<pid_t> pid_of_same_user(const Descriptor& socket);

}  // namespace zipc
