#include "host/target/connection_service.h"

#include "base/shared_instance.h"
#include "host/common/tuning.h"

namespace zipc::host {

std::shared_ptr<ConnectionService> ConnectionService::shared(
    const std::shared_ptr<Runtime>& runtime)
{
    return *SharedInstance<ConnectionService>::get_or(
        [&]() -> Result<std::shared_ptr<ConnectionService>> {
            return std::make_shared<ConnectionService>(runtime);
        });
}

ConnectionService::ConnectionService(std::shared_ptr<Runtime> runtime)
    : runtime_(std::move(runtime)), process_(*runtime_->process)
{
    services_.push_back(process_.on_wakeup([this] { answer_doorbells(); }));
    services_.push_back(process_.loop().on_tick([this] { review_all(); }));
    services_.push_back(process_.server().serve<ConnectRequest>(
        [this](const ConnectRequest& request, RpcServer::Call& call) -> Outcome {
            const auto found = listeners_.find(request.iface);
            return found != listeners_.end() ? found->second->accept(request, call)
                                             : destroyed_worker();
        }));
}

Result<std::shared_ptr<Listener>> ConnectionService::listen()
{
    auto listener = Listener::make(process_);
    if (listener) {
        const IfaceId iface = (*listener)->address().iface;
        const auto paused = process_.loop().pause();
        listeners_[iface] = *listener;
    }
    return listener;
}

void ConnectionService::answer_doorbells()
{
    for (const auto& [iface, listener] : listeners_) {
        Listener::Connections rung;
        if (Doorbell& doorbell = listener->header().service_doorbell; doorbell.has_rung()) {
            listener->answer(doorbell, rung);
        }
        for (const auto& connection : rung) {
            if (connection->control().service_is_requested) {
                serve(*listener, *connection);
            }
        }
    }
}

// Requests often come in chains, such as lock, get and unlock, so the thread stays a moment.
void ConnectionService::serve(Listener& listener, InboundConnection& connection)
{
    const auto serve_some = [&] {
        return connection.has_request() &&
               connection.executor.serve(runtime_->own_windows, tuning::bytes_per_progress) != 0;
    };
    const auto start = Clock::now();
    for (auto now = start, last_request = start - tuning::service_poll_for_next_request / 2;
         now < last_request + tuning::service_poll_for_next_request &&
         now < start + tuning::max_service_poll;
         now = Clock::now()) {
        if (serve_some()) {
            last_request = Clock::now();
        }
    }
    // Whoever posted before this line counted on us, and whoever posts after it asks again.
    connection.control().service_is_requested = false;
    if (serve_some() && connection.has_request()) {
        // Other peers get their turn before the rest.
        connection.control().service_is_requested = true;
        listener.header().service_doorbell.ring(connection.doorbell());
        process_.wake(process_.id(), IfaceId::none);
    }
}

void ConnectionService::review_all()
{
    // Asking the kernel about an initiator takes microseconds, so each tick asks about only a few.
    constexpr std::size_t probes_per_tick = 8;
    ++ticks_;
    for (auto entry = listeners_.begin(); entry != listeners_.end();) {
        Listener& listener = *entry->second;
        const Listener::Connections connections = listener.all_connections();
        const std::size_t rounds = connections.size() / probes_per_tick + 1;
        for (std::size_t index = 0; index < connections.size(); ++index) {
            review(listener, *connections[index], index % rounds == ticks_ % rounds);
        }
        entry = listener.has_ended() ? listeners_.erase(entry) : std::next(entry);
    }
}

// The initiator is looked at first, so that nothing it posted before leaving is missed.
void ConnectionService::review(Listener& listener, InboundConnection& connection, bool may_probe)
{
    connection.initiator_has_left =
        connection.initiator_has_left || has_left(connection, may_probe);
    const bool has_request = connection.has_request();
    const bool has_message = connection.has_message();
    if (has_request || connection.control().service_is_requested) {
        serve(listener, connection);
    }
    if (has_message) {
        listener.header().doorbell.ring(connection.doorbell());
        listener.wake_worker();
    }
    if (connection.initiator_has_left && !has_request && !has_message) {
        listener.remove(connection);
    }
}

// A dead process has left only once its sockets have closed: until then, one of its threads may
// still write to the connection.
bool ConnectionService::has_left(InboundConnection& connection, bool may_probe)
{
    if (connection.control().initiator_closed) {
        return true;
    }
    if (!connection.peer && may_probe) {
        connection.peer = process_.try_peer(connection.initiator());
    }
    const bool is_in_doubt = connection.peer ? !connection.peer->is_alive() : may_probe;
    return is_in_doubt && process_.has_exited(connection.initiator().process);
}

}  // namespace zipc::host
