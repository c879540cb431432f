#include "peer/rpc_server.h"

#include "base/log.h"

#include <sys/eventfd.h>

namespace zipc {
namespace {

// If this fails too, the caller has gone, or will try again.
void send_error(const Descriptor& socket, Opcode opcode, const Error& error)
{
    static_cast<void>(send_message(
        socket, {WireVersion::current, opcode, static_cast<std::int16_t>(error.status)},
        {reinterpret_cast<const std::byte*>(error.text.data()), error.text.size()}));
}

}  // namespace

Result<std::unique_ptr<RpcServer>> RpcServer::start(EventLoop& loop, const SocketName& name)
{
    const auto paused = loop.pause();
    std::unique_ptr<RpcServer> server(new RpcServer(loop, name));
    auto listener = name.listen();
    if (!listener) {
        return listener.error();
    }
    server->listener_ = std::move(*listener);
    if (const Outcome accepting = server->resume_accepting(); !accepting) {
        return accepting.error();
    }
    server->ticks_ =
        loop.on_tick([&self = *server] { static_cast<void>(self.resume_accepting()); });
    return server;
}

RpcServer::~RpcServer()
{
    if (listener_.valid()) {
        name_.remove_file();
    }
}

Subscription RpcServer::serve(Opcode opcode, Handler handler)
{
    // A layer's new instance can start just before its old one has finished ending.
    const auto paused = loop_.pause();
    const auto entry = handlers_.emplace(opcode, std::move(handler));
    return Subscription([this, entry] {
        const auto paused_to_cancel = loop_.pause();
        handlers_.erase(entry);
    });
}

Outcome RpcServer::resume_accepting()
{
    if (!spare_.valid()) {
        spare_ = Descriptor(::eventfd(0, EFD_CLOEXEC));
    }
    if (!listener_watch_) {
        auto watch = loop_.watch(listener_, [this] { accept_one(); });
        if (!watch) {
            return watch.error();
        }
        listener_watch_ = std::move(*watch);
    }
    return Done{};
}

// One in each turn of the loop, so that a stream of callers cannot keep the thread from other work.
void RpcServer::accept_one()
{
    const auto accept = [this] {
        return ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
    };
    int number = accept();
    if (number < 0 && (errno == EMFILE || errno == ENFILE)) {
        spare_ = {};
        number = accept();
    }
    if (number >= 0) {
        admit(Descriptor(number));
        static_cast<void>(resume_accepting());
    } else if (errno != EAGAIN) {
        ZIPC_DEBUG("%s", system_failure("accept a peer").text.c_str());
        listener_watch_.reset();
    }
}

void RpcServer::admit(Descriptor socket)
{
    const auto pid = pid_of_same_user(socket);
    if (!pid) {
        send_error(socket, Opcode::refusal, pid.error());
        return;
    }
    if (try_to_answer(socket, *pid)) {
        return;
    }
    if (waiting_.size() == max_waiting) {
        // After the shutdown its request is either there, or its caller fails to send it.
        const Caller& oldest = waiting_.front();
        ::shutdown(oldest.socket.get(), SHUT_RD);
        static_cast<void>(try_to_answer(oldest.socket, oldest.pid));
        waiting_.pop_front();
    }
    const auto caller = waiting_.insert(waiting_.end(), {std::move(socket), *pid, {}});
    auto watch = loop_.watch(caller->socket, [this, caller] {
        bool is_done = true;
        guarded([&] { is_done = try_to_answer(caller->socket, caller->pid); });
        if (is_done) {
            waiting_.erase(caller);
        }
    });
    if (watch) {
        caller->watch = std::move(*watch);
    } else {
        send_error(caller->socket, Opcode::refusal, watch.error());
        waiting_.erase(caller);
    }
}

// False if the request has not come yet.
bool RpcServer::try_to_answer(const Descriptor& socket, pid_t pid)
{
    const auto received = receive_message(socket);
    if (!received || !received->has_value()) {
        return !received;
    }
    const Message& request = **received;
    Call call(socket, pid, request);
    if (const Outcome outcome = dispatch(request, call); !outcome) {
        send_error(socket, request.header.opcode, outcome.error());
    }
    return true;
}

Outcome RpcServer::dispatch(const Message& request, Call& call)
{
    if (request.header.version != WireVersion::current) {
        return version_mismatch("the request", request.header.version);
    }
    ZIPC_TRACE("request %llu from pid %d", raw(request.header.opcode), call.pid());
    const auto [oldest, end] = handlers_.equal_range(request.header.opcode);
    if (oldest == end) {
        return failure(UCS_ERR_UNREACHABLE, "the peer has closed this transport");
    }
    return std::prev(end)->second(request, call);
}

}  // namespace zipc
