#include "peer/server.h"

#include "base/log.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

namespace zipc {

Result<std::unique_ptr<Server>> Server::start(EventLoop& loop, const SocketName& name)
{
    const auto paused = loop.pause();
    std::unique_ptr<Server> server(new Server(loop, name));
    auto listener = name.listen();
    if (!listener) {
        return listener.error();
    }
    server->listener_ = std::move(*listener);
    server->notice_due_ = Descriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!server->notice_due_.valid()) {
        return system_failure("create an event descriptor");
    }
    Server& self = *server;
    // By arrival, so that a caller that cannot be accepted does not make the thread spin.
    auto listener_watch = loop.watch(
        self.listener_, [&self] { self.accept_callers(); }, EventLoop::Trigger::on_arrival);
    auto notice_watch = loop.watch(self.notice_due_, [&self] { self.deliver_notice(); });
    if (!listener_watch || !notice_watch) {
        return listener_watch ? notice_watch.error() : listener_watch.error();
    }
    self.listener_watch_ = std::move(*listener_watch);
    self.notice_watch_ = std::move(*notice_watch);
    return server;
}

Server::~Server()
{
    if (listener_.valid()) {
        name_.remove_file();
    }
}

Subscription Server::serve(Topic topic, Handler handler)
{
    // A layer's new instance can start just before its old one has finished ending.
    const auto paused = loop_.pause();
    const auto entry = handlers_.emplace(topic, std::move(handler));
    return Subscription([this, entry] {
        const auto paused_to_cancel = loop_.pause();
        handlers_.erase(entry);
    });
}

Subscription Server::on_departure(EventLoop::Handler handler)
{
    return loop_.add_to(departure_handlers_, std::move(handler));
}

void Server::send_notice() const noexcept
{
    ::eventfd_write(notice_due_.get(), 1);
}

void Server::accept_callers()
{
    for (;;) {
        auto caller = std::make_shared<Caller>();
        caller->socket = Descriptor(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        if (!caller->socket.valid()) {
            if (errno != EAGAIN) {
                report(system_failure("accept a peer"));
            }
            return;
        }
        if (!pid_of_same_user(caller->socket)) {
            continue;
        }
        const auto position = callers_.insert(callers_.end(), caller);
        if (auto watch = loop_.watch(caller->socket, [this, position] { hear(position); })) {
            caller->watch = std::move(*watch);
        } else {
            report(watch.error());
            callers_.erase(position);
        }
    }
}

void Server::hear(std::list<std::shared_ptr<Caller>>::iterator position)
{
    const auto received = receive_message((*position)->socket);
    if (!received) {
        callers_.erase(position);
        for (const auto& handler : departure_handlers_) {
            handler();
        }
        return;
    }
    if (!received->has_value()) {
        return;
    }
    const Message& request = **received;
    MessageHeader reply{WireVersion::current, request.header.topic, UCS_OK,
                        request.header.sequence};
    Call call(*position, reply);
    if (const Outcome outcome = dispatch(request, call); !outcome) {
        const std::string& text = outcome.error().text;
        reply.status = outcome.error().status;
        // If this fails too, the caller has gone, or its deadline will end the wait.
        static_cast<void>(
            send_message((*position)->socket, reply,
                         {reinterpret_cast<const std::byte*>(text.data()), text.size()}));
    }
}

Outcome Server::dispatch(const Message& request, Call& call)
{
    if (request.header.version != WireVersion::current) {
        return version_mismatch("the request", request.header.version);
    }
    const auto [oldest, end] = handlers_.equal_range(request.header.topic);
    if (oldest == end) {
        return failure(UCS_ERR_UNREACHABLE, "the peer has closed this transport");
    }
    return std::prev(end)->second(request, call);
}

void Server::deliver_notice()
{
    eventfd_t due = 0;
    ::eventfd_read(notice_due_.get(), &due);
    for (const auto& caller : callers_) {
        if (caller->wants_notices) {
            // A notice has no content, so one that finds the socket full is not needed.
            static_cast<void>(send_message(caller->socket, MessageHeader{}));
        }
    }
}

}  // namespace zipc
