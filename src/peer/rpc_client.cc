#include "peer/rpc_client.h"

#include <poll.h>

#include <algorithm>
#include <thread>

namespace zipc {

// A shortage on either side, such as a full backlog or too many descriptors in flight, is waited
// out.
Result<Message> RpcClient::exchange(Opcode opcode, ConstBytes request, const Attachments& files,
                                    Timeout timeout)
{
    constexpr std::chrono::microseconds longest_pause{10'000};
    const auto deadline = Clock::now() + timeout;
    for (std::chrono::microseconds pause{100};; pause = std::min(2 * pause, longest_pause)) {
        const auto socket = send(opcode, request, files);
        auto reply = socket ? await_reply(*socket, deadline) : socket.error();
        if (reply) {
            stalled_at_ = UINT64_MAX;
            return reply;
        }
        const auto& [status, text] = reply.error();
        if (status == UCS_ERR_NO_RESOURCE && Clock::now() < deadline) {
            std::this_thread::sleep_for(pause);
        } else if (text.empty()) {
            stalled_at_ = ticks_ != nullptr ? ticks_->load() : 0;
            return silence(timeout);
        } else {
            return Error{status == UCS_ERR_NO_RESOURCE ? UCS_ERR_EXCEEDS_LIMIT : status, text};
        }
    }
}

Result<Descriptor> RpcClient::send(Opcode opcode, ConstBytes request, const Attachments& files)
{
    auto socket = server_.connect(Timeout{0});
    if (!socket) {
        const bool was_there = ticks_ != nullptr && socket.error().status == UCS_ERR_UNREACHABLE;
        return was_there
                   ? failure(UCS_ERR_CONNECTION_RESET, "pid %d has exited or closed UCX", pid())
                   : socket.error();
    }
    const auto pid = pid_of_same_user(*socket);
    if (!pid) {
        return pid.error();
    }
    pid_ = *pid;
    const Outcome sent =
        send_message(*socket, {WireVersion::current, opcode, UCS_OK, 0, caller_}, request, files);
    if (sent) {
        return socket;
    }
    // A server that has hung up already may have left its reason.
    const auto reason =
        sent.error().status == UCS_ERR_CONNECTION_RESET ? receive(*socket) : sent.error();
    return reason ? quiet_failure(UCS_ERR_NO_RESOURCE) : reason.error();
}

// The error has no text if the server is silent.
Result<Message> RpcClient::await_reply(const Descriptor& socket, Clock::time_point deadline) const
{
    for (;;) {
        const auto left = std::chrono::ceil<Timeout>(deadline - Clock::now()).count();
        pollfd readable{socket.get(), POLLIN, 0};
        if (::poll(&readable, 1, static_cast<int>(std::clamp<long>(left, 0, INT32_MAX))) > 0) {
            return receive(socket);
        }
        if (left <= 0) {
            return quiet_failure(UCS_ERR_TIMED_OUT);
        }
    }
}

// A server that hangs up with no reply has either not read the request, or has gone. Trying again
// shows which.
Result<Message> RpcClient::receive(const Descriptor& socket) const
{
    auto received = receive_message(socket);
    if (!received && received.error().status != UCS_ERR_CONNECTION_RESET) {
        return received.error();
    }
    if (!received || !received->has_value()) {
        return quiet_failure(UCS_ERR_NO_RESOURCE);
    }
    Message& reply = **received;
    if (reply.header.version != WireVersion::current) {
        return version_mismatch("the peer", reply.header.version);
    }
    if (reply.header.status != UCS_OK) {
        const bool known = reply.header.status < 0 && reply.header.status > UCS_ERR_LAST;
        const std::string text(reinterpret_cast<const char*>(reply.body.data()), reply.body.size());
        return failure(known ? static_cast<ucs_status_t>(reply.header.status) : UCS_ERR_IO_ERROR,
                       "pid %d says: %s", pid(), text.c_str());
    }
    if (reply.files_lost) {
        return system_failure("receive a peer's memory", EMFILE);
    }
    return std::move(reply);
}

Error RpcClient::silence(Timeout timeout) const
{
    return failure(UCS_ERR_TIMED_OUT,
                   "pid %d did not answer within %ld ms; "
                   "resume it if it is stopped, or raise UCX_ZIPC_TIMEOUT",
                   pid(), static_cast<long>(timeout.count()));
}

}  // namespace zipc
