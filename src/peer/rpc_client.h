#pragma once

#include "base/clock.h"
#include "base/log.h"
#include "peer/message.h"
#include "peer/socket.h"

#include <atomic>

namespace zipc {

template <typename Reply>
struct Answer {
    Reply reply;
    std::vector<Descriptor> files;  // Exactly reply.file_count of them.
};

// Sends requests to another process's RpcServer. Each request has a socket of its own, so nothing
// stays open between them. Threads may share it.
class RpcClient {
public:
    using Timeout = std::chrono::milliseconds;

    // Counts up while the server's thread runs.
    using Ticks = std::atomic<std::uint64_t>;

    // For a first request, which finds out the pid.
    RpcClient(ProcessId caller, const SocketName& server) noexcept
        : caller_(caller), server_(server)
    {
    }

    RpcClient(ProcessId caller, const SocketName& server, pid_t pid, const Ticks& ticks) noexcept
        : caller_(caller), server_(server), pid_(pid), ticks_(&ticks)
    {
    }

    // Waits for the reply, so the service thread must not call it. After a timeout the request may
    // still be carried out: a stopped process may resume.
    template <typename Request>
    Result<Answer<typename Request::Reply>> call(const Request& request, Timeout timeout,
                                                 const Attachments& files = {})
    {
        return as_answer<Request>(exchange(Request::opcode, bytes_of(request), files, timeout));
    }

    // The two halves of a call that does not wait. Finish it once the socket is readable.
    // UCS_ERR_NO_RESOURCE from either means that it may be tried again.
    template <typename Request>
    Result<Descriptor> start(const Request& request)
    {
        return send(Request::opcode, bytes_of(request), {});
    }
    template <typename Request>
    Result<Answer<typename Request::Reply>> finish(const Descriptor& socket) const
    {
        return as_answer<Request>(receive(socket));
    }

    // Sends a request that gets no reply. False if it was lost.
    template <typename Request>
    bool post(const Request& request) noexcept
    {
        bool sent = false;
        guarded([&] { sent = static_cast<bool>(start(request)); });
        return sent;
    }

    [[nodiscard]] Error silence(Timeout timeout) const;

    // 0 if the peer is in a PID namespace that this process cannot see.
    [[nodiscard]] pid_t pid() const noexcept { return pid_; }

    // True from a timeout until the server's thread runs again.
    [[nodiscard]] bool is_stalled() const noexcept
    {
        return ticks_ != nullptr && *ticks_ == stalled_at_;
    }

private:
    template <typename Request>
    Result<Answer<typename Request::Reply>> as_answer(Result<Message> message) const
    {
        using Reply = typename Request::Reply;
        if (!message) {
            return message.error();
        }
        const std::optional<Reply> reply = message->template body_as<Reply>();
        if (!reply || message->files.size() != std::size_t{reply->file_count}) {
            return failure(UCS_ERR_INVALID_PARAM, "pid %d sent a malformed reply", pid());
        }
        return Answer<Reply>{*reply, std::move(message->files)};
    }

    Result<Message> exchange(Opcode opcode, ConstBytes request, const Attachments& files,
                             Timeout timeout);
    Result<Descriptor> send(Opcode opcode, ConstBytes request, const Attachments& files);
    Result<Message> await_reply(const Descriptor& socket, Clock::time_point deadline) const;
    Result<Message> receive(const Descriptor& socket) const;

    const ProcessId caller_;
    const SocketName server_;
    std::atomic<pid_t> pid_{0};
    const Ticks* const ticks_ = nullptr;
    std::atomic<std::uint64_t> stalled_at_{UINT64_MAX};
};

}  // namespace zipc
