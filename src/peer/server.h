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
        pid_t pid = 0;
        bool wants_notices = false;
        bool was_last_sent_a_notice = false;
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
            caller_->was_last_sent_a_notice = false;
            return send_message(caller_->socket, header_, bytes_of(reply), files);
        }
        [[nodiscard]] const Message& request() const noexcept { return request_; }
        [[nodiscard]] Presence presence() const noexcept { return caller_; }

        // 0 if the caller is in a PID namespace that this process cannot see.
        [[nodiscard]] pid_t pid() const noexcept { return caller_->pid; }

        // From now on the caller hears of every send_notice().
        void subscribe_to_notices() noexcept { caller_->wants_notices = true; }

    private:
        friend Server;
        Call(std::shared_ptr<Caller> caller, const Message& request, MessageHeader header)
            : caller_(std::move(caller)), request_(request), header_(header)
        {
        }

        std::shared_ptr<Caller> caller_;
        const Message& request_;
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

    // The handler runs once in fewer messages than fill a socket, and so after any that was lost to
    // a full one.
    Subscription on_busy_spell(EventLoop::Handler handler);

    enum class Audience : unsigned { subscribers = 1, everyone = 2 };

    // Tells callers that something has changed. It takes no lock and does not allocate.
    void send_notice(Audience audience = Audience::subscribers) noexcept;

private:
    using Handler = std::function<Outcome(const Message&, Call&)>;

    Server(EventLoop& loop, const SocketName& name) : loop_(loop), name_(name) {}
    Subscription serve(Topic topic, Handler handler);
    void accept_callers();
    [[nodiscard]] int accept_one();
    void admit(Descriptor socket);
    void hear(std::list<std::shared_ptr<Caller>>::iterator position);
    Outcome dispatch(const Message& request, Call& call);
    void answer_nudge();

    EventLoop& loop_;
    const SocketName name_;
    Descriptor listener_;
    Descriptor nudge_;  // Brings the service thread back for notices and waiting callers.
    Descriptor spare_;  // Given up in order to tell a caller that there are no more.
    std::atomic<unsigned> notices_due_{0};
    bool callers_wait_ = false;
    std::multimap<Topic, Handler> handlers_;
    std::list<EventLoop::Handler> departure_handlers_;
    std::list<EventLoop::Handler> busy_spell_handlers_;
    unsigned messages_heard_ = 0;
    std::list<std::shared_ptr<Caller>> callers_;
    Subscription listener_watch_;
    Subscription nudge_watch_;
};

}  // namespace zipc
