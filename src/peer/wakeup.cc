#include "peer/wakeup.h"

namespace zipc {
namespace {

Descriptor make_datagram_socket() noexcept
{
    return Descriptor(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

bool means_unbound(int code) noexcept
{
    return code == ECONNREFUSED || code == ENOENT;
}

}  // namespace

Result<WakeupReceiver> WakeupReceiver::open(const SocketName& name)
{
    auto socket = name.bind_for_datagrams();
    if (!socket) {
        return socket.error();
    }
    return WakeupReceiver(name, std::move(*socket));
}

WakeupReceiver::~WakeupReceiver()
{
    if (socket_.valid()) {
        name_.remove_file();
    }
}

bool WakeupReceiver::drain() const noexcept
{
    constexpr unsigned max_wakeups = 64;
    bool has_revocation = false;
    Wakeup reason{};
    for (unsigned count = 0;
         count < max_wakeups && ::recv(socket_.get(), &reason, 1, MSG_DONTWAIT) >= 0; ++count) {
        has_revocation |= reason == Wakeup::revocation;
    }
    return has_revocation;
}

Result<WakeupSender> WakeupSender::open()
{
    Descriptor socket = make_datagram_socket();
    if (!socket.valid()) {
        return system_failure("create a socket");
    }
    return WakeupSender(std::move(socket));
}

// EAGAIN may mean that the receiver has unread wakeups, which is as good as one more. But it may
// also mean that stopped peers' unread ones fill our own send buffer, so a new socket tries again.
bool WakeupSender::wake(const SocketName& name, Wakeup reason) const noexcept
{
    const int callers_errno = errno;
    int code = name.send(socket_, static_cast<std::byte>(reason));
    if (code == EAGAIN) {
        code = name.send(make_datagram_socket(), static_cast<std::byte>(reason));
    }
    errno = callers_errno;
    return !means_unbound(code);
}

bool WakeupSender::is_bound(const SocketName& name) const noexcept
{
    return !means_unbound(name.probe(socket_));
}

}  // namespace zipc
