#pragma once

#include "base/clock.h"
#include "base/log.h"
#include "peer/event_loop.h"
#include "peer/message.h"
#include "peer/socket.h"

#include <condition_variable>

namespace zipc {

template <typename Reply>
struct Answer {
    Reply reply;
    std::vector<Descriptor> files;  // Exactly reply.file_count of them.
};

// A connection to another process's Server. Our own service thread reads it, so that notices and
// the hang-up are heard while the application does not call UCX.
class Link {
public:
    using Timeout = std::chrono::milliseconds;

    // on_change runs on the service thread after a notice or the hang-up, and may destroy the link.
    static Result<std::unique_ptr<Link>> connect(EventLoop& loop, const SocketName& name,
                                                 Timeout timeout, EventLoop::Handler on_change);

    // Waits for the reply, so the service thread must not call it. A timeout leaves the link
    // usable: a stopped process may resume.
    template <typename Request>
    Result<Answer<typename Request::Reply>> call(const Request& request, Timeout timeout,
                                                 const Attachments& files = {})
    {
        using Reply = typename Request::Reply;
        auto message = exchange(Request::topic, bytes_of(request), files, timeout);
        if (!message) {
            return message.error();
        }
        const std::optional<Reply> reply = message->template body_as<Reply>();
        if (!reply || message->files.size() != std::size_t{reply->file_count}) {
            return failure(UCS_ERR_INVALID_PARAM, "pid %d sent a malformed reply", pid_);
        }
        return Answer<Reply>{*reply, std::move(message->files)};
    }

    // Sends a request that gets no reply. False if it was lost, because the peer has gone or its
    // socket is full.
    template <typename Request>
    bool post(const Request& request) const noexcept  // NOLINT(modernize-use-nodiscard)
    {
        bool sent = false;
        guarded([&] {
            sent = static_cast<bool>(
                send_message(socket_, {WireVersion::current, Request::topic}, bytes_of(request)));
        });
        return sent;
    }

    [[nodiscard]] Error silence(Timeout timeout) const;

    // 0 if the peer is in a PID namespace that this process cannot see.
    [[nodiscard]] pid_t pid() const noexcept { return pid_; }
    [[nodiscard]] bool is_open() const noexcept { return open_; }

    // True from a timeout until the peer next sends anything, or empties a socket that was full.
    [[nodiscard]] bool is_stalled() const noexcept;

private:
    enum class Stall { none, no_reply, socket_full };

    Link(Descriptor socket, pid_t pid) : socket_(std::move(socket)), pid_(pid) {}
    Result<Message> exchange(Topic topic, ConstBytes request, const Attachments& files,
                             Timeout timeout);
    Result<Message> try_exchange(Topic topic, ConstBytes request, const Attachments& files,
                                 Clock::time_point deadline);
    Result<Message> checked(Message reply) const;
    bool read_messages();

    const Descriptor socket_;
    const pid_t pid_;
    std::atomic<bool> open_{true};
    std::atomic<Stall> stall_{Stall::none};

    std::mutex mutex_;  // Guards the three below.
    std::optional<Error> refusal_;
    std::uint32_t last_sequence_ = 0;
    std::map<std::uint32_t, std::optional<Message>> awaited_;
    std::condition_variable heard_;
    Subscription watch_;
};

}  // namespace zipc
