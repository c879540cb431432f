#include "window/local_process.h"

#include "base/fallbacks.h"
#include "base/shared_instance.h"
#include "peer/status.h"

#include <sys/prctl.h>
#include <sys/random.h>

namespace zipc {
namespace {

void run_all(const std::list<EventLoop::Handler>& handlers)
{
    for (const EventLoop::Handler& handler : handlers) {
        guarded(handler);
    }
}

}  // namespace

Result<std::shared_ptr<LocalProcess>> LocalProcess::shared(const ProcessSettings& settings)
{
    return SharedInstance<LocalProcess>::get_or([&] { return start(settings); });
}

Result<std::shared_ptr<LocalProcess>> LocalProcess::start(const ProcessSettings& settings)
{
    ProcessId id = ProcessId::none;
    if (::getrandom(&id, sizeof(id), 0) != sizeof(id)) {
        return system_failure("draw a random process id");
    }
    const auto name = SocketName::of(id, settings.socket_directory);
    if (!name) {
        return name.error();
    }
    std::shared_ptr<LocalProcess> process(new LocalProcess(settings, id, *name));
    if (const Outcome opened = process->open(); !opened) {
        return opened.error();
    }
    return process;
}

LocalProcess::LocalProcess(ProcessSettings settings, ProcessId id, const SocketName& name)
    : settings_(std::move(settings)),
      id_(id),
      pid_(::getpid()),
      name_(name),
      space_(socket_space(settings_.socket_directory)),
      surroundings_(identify_surroundings(space_)),
      report_(settings_.report_pattern)
{
}

LocalProcess::~LocalProcess()
{
    if (loop_) {
        loop_->stop();
    }
    remove_stale_sockets(settings_.socket_directory);
}

Outcome LocalProcess::open()
{
    remove_stale_sockets(settings_.socket_directory);
    // Yama lets only ancestors in unless a process says otherwise. Without Yama this fails.
    if (settings_.sets_ptracer) {
        ::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    }
    auto page = make_identity_page(id_);
    auto table = WindowTable::make(label("windows", id_, 0));
    if (!page || !table) {
        return page ? table.error() : page.error();
    }
    identity_page_ = std::move(*page);
    table_ = std::move(*table);
    table_->header().owner = id_;
    table_->header().identity_page = identity_page();
    auto sender = WakeupSender::open();
    auto wakeups = WakeupReceiver::open(wakeup_name(id_, IfaceId::none));
    if (!sender || !wakeups) {
        return sender ? wakeups.error() : sender.error();
    }
    wakeup_sender_.emplace(std::move(*sender));
    wakeups_.emplace(std::move(*wakeups));
    return start_service_thread();
}

Outcome LocalProcess::start_service_thread()
{
    auto loop = EventLoop::start(table_->header().liveness);
    if (!loop) {
        return loop.error();
    }
    loop_ = std::move(*loop);
    auto server = RpcServer::start(*loop_, name_);
    if (!server) {
        return server.error();
    }
    server_ = std::move(*server);
    auto watch = loop_->watch(wakeups_->file(), [this] { handle_wakeups(); });
    if (!watch) {
        return watch.error();
    }
    services_.push_back(std::move(*watch));
    services_.push_back(serve_status(*server_));
    services_.push_back(server_->serve<TableRequest>(
        [this](const TableRequest& request, RpcServer::Call& call) -> Outcome {
            if (request.owner != id_) {
                return failure(UCS_ERR_UNREACHABLE, "it is not the process that the address names");
            }
            return call.answer(TableRequest::Reply{}, {&table_->file()});
        }));
    services_.push_back(loop_->on_tick([this] {
        ++table_->header().service_ticks;
        review_peers();
    }));
    return Done{};
}

std::string LocalProcess::label(const char* kind, ProcessId process, std::uint64_t number) const
{
    return std::string("zipc-") + kind + '-' +
           std::to_string(mix(mix(surroundings_, raw(process)), number));
}

std::shared_ptr<Peer> LocalProcess::known_peer(ProcessId id)
{
    const std::lock_guard lock(peers_mutex_);
    const auto known = peers_.find(id);
    return known != peers_.end() && known->second->is_alive() ? known->second : nullptr;
}

std::shared_ptr<Peer> LocalProcess::try_peer(const IfaceAddress& address)
{
    if (auto known = known_peer(address.process)) {
        return known;
    }
    const Descriptor table =
        open_peer_memfd(address.pid, address.table_file, label("windows", address.process, 0));
    if (!table.valid()) {
        return nullptr;
    }
    auto added = add_peer(address.process, address.pid, table);
    return added ? std::move(*added) : nullptr;
}

Result<std::shared_ptr<Peer>> LocalProcess::peer(const IfaceAddress& address)
{
    if (auto opened = try_peer(address)) {
        return opened;
    }
    return peer(address.process);
}

Result<std::shared_ptr<Peer>> LocalProcess::peer(ProcessId id, RpcClient::Timeout patience)
{
    if (auto known = known_peer(id)) {
        return known;
    }
    // UCP asks many times for one endpoint, and a stopped peer must not cost it the deadline each
    // time.
    constexpr RpcClient::Timeout second_patience{500};
    RpcClient client(id_, *SocketName::of(id, settings_.socket_directory));
    const auto answer = client.call(
        TableRequest{id}, id == last_silent_ ? std::min(patience, second_patience) : patience);
    if (!answer) {
        if (answer.error().status == UCS_ERR_TIMED_OUT && patience == timeout()) {
            last_silent_ = id;
        }
        return answer.error();
    }
    ZIPC_DEBUG("pid %d has sent its window table through the socket", client.pid());
    return add_peer(id, client.pid(), answer->files[0]);
}

Result<std::shared_ptr<Peer>> LocalProcess::add_peer(ProcessId id, pid_t pid,
                                                     const Descriptor& table_file)
{
    auto table = TableView::map(table_file);
    if (!table) {
        return table.error();
    }
    if (table->header().owner != id) {
        return failure(UCS_ERR_UNREACHABLE,
                       "pid %d is no longer the peer that it was; use its new address", pid);
    }
    const auto added = std::make_shared<Peer>(id, pid, std::move(*table), id_,
                                              *SocketName::of(id, settings_.socket_directory));
    if (!added->is_alive()) {
        return added->departure();
    }
    ZIPC_DEBUG("pid %d is a peer", pid);
    const std::lock_guard lock(peers_mutex_);
    return peers_.try_emplace(id, added).first->second;
}

void LocalProcess::announce_revocation() noexcept
{
    ++table_->header().revocations;
    if (has_subscribers_) {
        must_tell_subscribers_ = true;
        wake(id_, IfaceId::none);
    }
}

void LocalProcess::add_subscriber(ProcessId peer)
{
    // Those that have exited are dropped whenever the number has doubled.
    if (subscribers_.size() >= subscribers_before_pruning_) {
        for (auto other = subscribers_.begin(); other != subscribers_.end();) {
            other = has_exited(*other) ? subscribers_.erase(other) : std::next(other);
        }
        subscribers_before_pruning_ = 2 * subscribers_.size() + 1;
    }
    subscribers_.insert(peer);
    has_subscribers_ = true;
}

Subscription LocalProcess::on_wakeup(EventLoop::Handler handler)
{
    return loop_->add_to(wakeup_handlers_, std::move(handler));
}

Subscription LocalProcess::on_revocation(EventLoop::Handler handler)
{
    return loop_->add_to(revocation_handlers_, std::move(handler));
}

Subscription LocalProcess::on_departure(EventLoop::Handler handler)
{
    return loop_->add_to(departure_handlers_, std::move(handler));
}

void LocalProcess::explain_fallback(const std::string& reason)
{
    if (fallbacks_.take_turn(reason)) {
        note_fallback(reason);
    } else {
        log(UCS_LOG_LEVEL_DEBUG, reason);
    }
}

void LocalProcess::handle_wakeups()
{
    const bool has_revocation = wakeups_->drain();
    run_all(wakeup_handlers_);
    if (must_tell_subscribers_.exchange(false)) {
        for (auto peer = subscribers_.begin(); peer != subscribers_.end();) {
            const bool is_there =
                wakeup_sender_->wake(wakeup_name(*peer, IfaceId::none), Wakeup::revocation);
            peer = is_there ? std::next(peer) : subscribers_.erase(peer);
        }
    }
    if (has_revocation) {
        review_peers();
    }
}

void LocalProcess::review_peers()
{
    std::vector<std::shared_ptr<Peer>> departed;  // Unmapped after the lock has been released.
    bool has_closed_some = false;
    bool has_revoked_some = false;
    {
        const std::lock_guard lock(peers_mutex_);
        for (const auto& [id, peer] : peers_) {
            if (!peer->is_alive()) {
                departed.push_back(peer);
            }
        }
        for (const auto& peer : departed) {
            ZIPC_DEBUG("pid %d has exited or closed UCX", peer->rpc().pid());
            peers_.erase(peer->id());
        }
        for (const auto& [id, peer] : peers_) {
            has_closed_some |= peer->take_news_of_closing();
            has_revoked_some |= peer->take_news_of_revocation();
        }
    }
    if (has_closed_some || !departed.empty()) {
        run_all(departure_handlers_);
    }
    if (has_revoked_some || !departed.empty()) {
        run_all(revocation_handlers_);
    }
}

}  // namespace zipc
