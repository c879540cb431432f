#include "peer/server.h"

#include "base/log.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

namespace zipc {
namespace {

Descriptor make_event()
{
    return Descriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

// If this fails too, the caller has gone, or its deadline will end the wait.
void send_error(const Descriptor& socket, MessageHeader header, const Error& error)
{
    header.status = error.status;
    static_cast<void>(
        send_message(socket, header,
                     {reinterpret_cast<const std::byte*>(error.text.data()), error.text.size()}));
}

void turn_away(const Descriptor& socket, const Error& reason)
{
    send_error(socket, {WireVersion::current, Topic::refusal}, reason);
}

}  // namespace

Result<std::unique_ptr<Server>> Server::start(EventLoop& loop, const SocketName& name)
{
    const auto paused = loop.pause();
    std::unique_ptr<Server> server(new Server(loop, name));
    auto listener = name.listen();
    if (!listener) {
        return listener.error();
    }
    server->listener_ = std::move(*listener);
    server->nudge_ = make_event();
    server->spare_ = make_event();
    if (!server->nudge_.valid() || !server->spare_.valid()) {
        return system_failure("create an event descriptor");
    }
    Server& self = *server;
    // By arrival, so that a caller that cannot be accepted does not make the thread spin.
    auto listener_watch = loop.watch(
        self.listener_, [&self] { self.accept_callers(); }, EventLoop::Trigger::on_arrival);
    auto nudge_watch = loop.watch(self.nudge_, [&self] { self.answer_nudge(); });
    if (!listener_watch || !nudge_watch) {
        return listener_watch ? nudge_watch.error() : listener_watch.error();
    }
    self.listener_watch_ = std::move(*listener_watch);
    self.nudge_watch_ = std::move(*nudge_watch);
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

Subscription Server::on_busy_spell(EventLoop::Handler handler)
{
    return loop_.add_to(busy_spell_handlers_, std::move(handler));
}

void Server::send_notice(Audience audience) noexcept
{
    notices_due_ |= static_cast<unsigned>(audience);
    ::eventfd_write(nudge_.get(), 1);
}

// A few at a time, so that a stream of strangers cannot keep the thread from its peers.
void Server::accept_callers()
{
    constexpr unsigned attempts_per_turn = 8;
    int code = 0;
    for (unsigned attempt = 0; attempt < attempts_per_turn && code != EAGAIN; ++attempt) {
        code = accept_one();
    }
    if (code == 0) {
        callers_wait_ = true;
        ::eventfd_write(nudge_.get(), 1);
    } else if (code != EAGAIN) {
        report(system_failure("accept a peer", code));
    }
}

// Gives 0 if a caller was admitted or turned away, and else an errno.
int Server::accept_one()
{
    const auto next_caller = [this](int& code) {
        Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        code = socket.valid() ? 0 : errno;
        return socket;
    };
    int code = 0;
    if (Descriptor socket = next_caller(code); socket.valid()) {
        admit(std::move(socket));
    } else if (code == EMFILE || code == ENFILE) {
        const Error reason = system_failure("accept a peer", code);
        spare_ = {};
        if (const Descriptor one_too_many = next_caller(code); one_too_many.valid()) {
            turn_away(one_too_many, reason);
        }
        spare_ = make_event();
    }
    return code;
}

void Server::admit(Descriptor socket)
{
    const auto pid = pid_of_same_user(socket);
    if (!pid) {
        turn_away(socket, pid.error());
        return;
    }
    const auto caller = std::make_shared<Caller>();
    caller->socket = std::move(socket);
    caller->pid = *pid;
    const auto position = callers_.insert(callers_.end(), caller);
    if (auto watch = loop_.watch(caller->socket, [this, position] { hear(position); })) {
        caller->watch = std::move(*watch);
    } else {
        turn_away(caller->socket, watch.error());
        callers_.erase(position);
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
    constexpr unsigned messages_per_spell = 128;  // A socket holds about 280.
    if (++messages_heard_ % messages_per_spell == 0) {
        for (const auto& handler : busy_spell_handlers_) {
            handler();
        }
    }
    const Message& request = **received;
    const MessageHeader reply{WireVersion::current, request.header.topic, UCS_OK,
                              request.header.sequence};
    Call call(*position, request, reply);
    if (const Outcome outcome = dispatch(request, call); !outcome) {
        (*position)->was_last_sent_a_notice = false;
        send_error((*position)->socket, reply, outcome.error());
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

void Server::answer_nudge()
{
    eventfd_t nudges = 0;
    ::eventfd_read(nudge_.get(), &nudges);
    if (std::exchange(callers_wait_, false)) {
        accept_callers();
    }
    const unsigned due = notices_due_.exchange(0);
    if (due == 0) {
        return;
    }
    for (const auto& caller : callers_) {
        // A notice has no content, so an unread one stands for this one too. More could fill the
        // socket, and leave no room for a reply.
        if ((caller->wants_notices || (due & static_cast<unsigned>(Audience::everyone)) != 0) &&
            !(caller->was_last_sent_a_notice && has_unread_output(caller->socket))) {
            caller->was_last_sent_a_notice =
                static_cast<bool>(send_message(caller->socket, MessageHeader{}));
        }
    }
}

}  // namespace zipc
