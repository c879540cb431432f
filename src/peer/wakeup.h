#pragma once

#include "peer/socket.h"

namespace zipc {

// Processes wake each other's threads with datagrams, so no descriptor is kept for any peer. A
// wakeup only says where to look, and anyone may send one.
enum class Wakeup : std::uint8_t { work = 1, revocation = 2 };

class WakeupReceiver {
public:
    static Result<WakeupReceiver> open(const SocketName& name);

    WakeupReceiver(WakeupReceiver&&) noexcept = default;
    ~WakeupReceiver();

    [[nodiscard]] const Descriptor& file() const noexcept { return socket_; }

    // Reads a bounded number of wakeups, and says whether one of them was for a revocation.
    bool drain() const noexcept;  // NOLINT(modernize-use-nodiscard)

private:
    WakeupReceiver(const SocketName& name, Descriptor socket) noexcept
        : name_(name), socket_(std::move(socket))
    {
    }

    SocketName name_;
    Descriptor socket_;
};

// Any thread may use it. It takes no lock and does not allocate.
class WakeupSender {
public:
    static Result<WakeupSender> open();

    // False if nothing is bound to the name. A wakeup that a shortage loses is made up for by the
    // next tick of the receiver's service thread.
    bool wake(const SocketName& name,
              Wakeup reason) const noexcept;  // NOLINT(modernize-use-nodiscard)

    [[nodiscard]] bool is_bound(const SocketName& name) const noexcept;

private:
    explicit WakeupSender(Descriptor socket) noexcept : socket_(std::move(socket)) {}

    Descriptor socket_;
};

}  // namespace zipc
