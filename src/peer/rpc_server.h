#pragma once

#include "peer/event_loop.h"
#include "peer/message.h"
#include "peer/socket.h"

#include <list>

namespace zipc {

// Answers peers' requests on the service thread. Each socket carries one request, and is closed
// after the reply. The loop's pause() guards all of its state.
class RpcServer {
public:
    // Sockets whose request has not come yet. Past this, the oldest is closed; its caller retries.
    static constexpr std::size_t max_waiting = 16;

    // One request, while its handler runs.
    class Call {
    public:
        template <typename Reply>
        Outcome answer(const Reply& reply, const Attachments& files = {})
        {
            return send_message(socket_, {WireVersion::current, request_.header.opcode},
                                bytes_of(reply), files);
        }
        [[nodiscard]] const Message& request() const noexcept { return request_; }
        [[nodiscard]] ProcessId caller() const noexcept { return request_.header.caller; }

        // 0 if the caller is in a PID namespace that this process cannot see.
        [[nodiscard]] pid_t pid() const noexcept { return pid_; }

    private:
        friend RpcServer;
        Call(const Descriptor& socket, pid_t pid, const Message& request) noexcept
            : socket_(socket), pid_(pid), request_(request)
        {
        }

        const Descriptor& socket_;
        const pid_t pid_;
        const Message& request_;
    };

    static Result<std::unique_ptr<RpcServer>> start(EventLoop& loop, const SocketName& name);

    RpcServer(const RpcServer&) = delete;
    RpcServer& operator=(const RpcServer&) = delete;
    ~RpcServer();  // Only once the loop has stopped.

    // handler(request, call) answers, or returns the error that the caller is to see.
    template <typename Request, typename Handler>
    Subscription serve(Handler handler)
    {
        return serve(Request::opcode, [handler](const Message& message, Call& call) -> Outcome {
            if (const auto request = message.body_as<Request>()) {
                return handler(*request, call);
            }
            return failure(UCS_ERR_INVALID_PARAM, "the peer found our request malformed");
        });
    }

private:
    using Handler = std::function<Outcome(const Message&, Call&)>;

    struct Caller {
        Descriptor socket;
        pid_t pid;
        Subscription watch;
    };

    RpcServer(EventLoop& loop, const SocketName& name) : loop_(loop), name_(name) {}
    Subscription serve(Opcode opcode, Handler handler);
    Outcome resume_accepting();
    void accept_one();
    void admit(Descriptor socket);
    [[nodiscard]] bool try_to_answer(const Descriptor& socket, pid_t pid);
    Outcome dispatch(const Message& request, Call& call);

    EventLoop& loop_;
    const SocketName name_;
    Descriptor listener_;
    Descriptor spare_;  // Closed in order to accept a caller when no other descriptor is left.
    std::multimap<Opcode, Handler> handlers_;
    std::list<Caller> waiting_;
    std::optional<Subscription> listener_watch_;  // None from a failed accept until the next tick.
    Subscription ticks_;
};

}  // namespace zipc
