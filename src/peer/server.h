#pragma once

#include "peer/event_loop.h"
#include "peer/message.h"
#include "peer/socket.h"

#include <list>

namespace zipc {

// Answers peers' requests on the service thread. The loop's pause() guards all of its state.
class Server {
    struct Caller {
        Descriptor socket;
        Subscription watch;
        bool wants_notices = false;
    };

public:
    // Expires when the process that called has gone.
    using Presence = std::weak_ptr<const Caller>;

    // One request, while its handler runs.
    class Call {
    public:
        template <typename Reply>
        Outcome answer(const Reply& reply, const Attachments& files = {})
        {
            return send_message(caller_->socket, header_, bytes_of(reply), files);
        }
        [[nodiscard]] Presence presence() const noexcept { return caller_; }

        // From now on the caller hears of every send_notice().
        void subscribe_to_notices() noexcept { caller_->wants_notices = true; }

    private:
        friend Server;
        Call(std::shared_ptr<Caller> caller, MessageHeader header)
            : caller_(std::move(caller)), header_(header)
        {
        }

        std::shared_ptr<Caller> caller_;
        MessageHeader header_;
    };

    static Result<std::unique_ptr<Server>> start(EventLoop& loop, const SocketName& name);

    Server(const Server&) = delete;
    Server& operator=(const Server&) = delete;
    ~Server();  // Only once the loop has stopped.

    // handler(request, call) answers, or returns the error that the caller is to see.
    template <typename Request, typename Handler>
    Subscription serve(Handler handler)
    {
        return serve(Request::topic, [handler](const Message& message, Call& call) -> Outcome {
            if (const auto request = message.body_as<Request>()) {
                return handler(*request, call);
            }
            return failure(UCS_ERR_INVALID_PARAM, "the peer found our request malformed");
        });
    }

    // The handler runs after some caller's Presence has expired.
    Subscription on_departure(EventLoop::Handler handler);

    // Tells subscribed callers that something has changed. It takes no lock and does not allocate.
    void send_notice() const noexcept;

private:
    using Handler = std::function<Outcome(const Message&, Call&)>;

    Server(EventLoop& loop, const SocketName& name) : loop_(loop), name_(name) {}
    Subscription serve(Topic topic, Handler handler);
    void accept_callers();
    void hear(std::list<std::shared_ptr<Caller>>::iterator position);
    Outcome dispatch(const Message& request, Call& call);
    void deliver_notice();

    EventLoop& loop_;
    const SocketName name_;
    Descriptor listener_;
    Descriptor notice_due_;
    std::multimap<Topic, Handler> handlers_;
    std::list<EventLoop::Handler> departure_handlers_;
    std::list<std::shared_ptr<Caller>> callers_;
    Subscription listener_watch_;
    Subscription notice_watch_;
};

}  // namespace zipc
