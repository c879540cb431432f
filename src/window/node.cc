#include "window/node.h"

#include "base/fallbacks.h"
#include "base/shared_instance.h"
#include "peer/status.h"

#include <sys/prctl.h>
#include <sys/random.h>

namespace zipc {

Result<std::shared_ptr<Node>> Node::shared(const NodeSettings& settings)
{
    return SharedInstance<Node>::get_or([&] { return start(settings); });
}

Result<std::shared_ptr<Node>> Node::start(const NodeSettings& settings)
{
    ProcessId id = ProcessId::none;
    if (::getrandom(&id, sizeof(id), 0) != sizeof(id)) {
        return system_failure("draw a random process id");
    }
    std::shared_ptr<Node> node(new Node(settings, id));
    if (const Outcome opened = node->open(); !opened) {
        return opened.error();
    }
    return node;
}

Node::Node(NodeSettings settings, ProcessId id)
    : settings_(std::move(settings)),
      id_(id),
      space_(socket_space(settings_.socket_directory)),
      report_(settings_.report_pattern)
{
}

Node::~Node()
{
    if (loop_) {
        loop_->stop();
    }
    remove_stale_sockets(settings_.socket_directory);
}

Outcome Node::open()
{
    const auto name = SocketName::of(id_, settings_.socket_directory);
    if (!name) {
        return name.error();
    }
    remove_stale_sockets(settings_.socket_directory);
    // Yama lets only ancestors in unless a process says otherwise. Without Yama this fails.
    if (settings_.sets_ptracer) {
        ::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    }
    auto page = make_landmark(id_);
    auto table = WindowTable::make();
    if (!page || !table) {
        return page ? table.error() : page.error();
    }
    landmark_ = std::move(*page);
    table_ = std::move(*table);
    auto loop = EventLoop::start(table_->header().lifeline);
    if (!loop) {
        return loop.error();
    }
    loop_ = std::move(*loop);
    auto server = Server::start(*loop_, *name);
    if (!server) {
        return server.error();
    }
    server_ = std::move(*server);
    table_service_ = server_->serve<TableRequest>(
        [this](const TableRequest& request, Server::Call& call) { return answer(request, call); });
    status_service_ = serve_status(*server_);
    callers_watch_ = server_->on_departure([this] { tell_of_departure(); });
    return Done{};
}

Outcome Node::answer(const TableRequest& request, Server::Call& call) const
{
    if (request.owner != id_) {
        return failure(UCS_ERR_UNREACHABLE, "it is not the process that the address names");
    }
    return call.answer(TableRequest::Reply{landmark()}, {&table_->file()});
}

Result<std::shared_ptr<Owner>> Node::owner(ProcessId id, Link::Timeout patience)
{
    std::unique_lock lock(owners_mutex_);
    if (const auto known = owners_.find(id); known != owners_.end() && known->second->is_alive()) {
        return known->second;
    }
    lock.unlock();
    // UCP asks many times for one endpoint, and a stopped peer must not cost it the deadline each
    // time.
    constexpr Link::Timeout second_patience{500};
    const bool was_silent = id == last_silent_;
    const auto connected = connect(id, was_silent ? std::min(patience, second_patience) : patience);
    if (!connected) {
        if (connected.error().status == UCS_ERR_TIMED_OUT && patience == timeout()) {
            last_silent_ = id;
        }
        return connected.error();
    }
    const std::lock_guard relock(owners_mutex_);
    // review_owners() may already have come for this link, and would not come again.
    if (!(*connected)->link().is_open()) {
        return (*connected)->departure();
    }
    return owners_.try_emplace(id, *connected).first->second;
}

Result<std::shared_ptr<Owner>> Node::connect(ProcessId id, Link::Timeout patience)
{
    const auto name = SocketName::of(id, settings_.socket_directory);
    if (!name) {
        return name.error();
    }
    auto link = Link::connect(*loop_, *name, patience, [this] { review_owners(); });
    if (!link) {
        return link.error();
    }
    return Owner::greet(id, std::move(*link), patience);
}

void Node::announce_revocation() const noexcept
{
    server_->send_notice();
}

Subscription Node::on_revocation(EventLoop::Handler handler)
{
    return loop_->add_to(revocation_handlers_, std::move(handler));
}

void Node::announce_closing() const noexcept
{
    ++table_->header().interfaces_closed;
    server_->send_notice(Server::Audience::everyone);
}

Subscription Node::on_departure(EventLoop::Handler handler)
{
    return loop_->add_to(departure_handlers_, std::move(handler));
}

void Node::explain_fallback(const std::string& reason)
{
    if (fallbacks_.take_turn(reason)) {
        note_fallback(reason);
    } else {
        log(UCS_LOG_LEVEL_DEBUG, reason);
    }
}

void Node::tell_of_departure()
{
    for (const auto& handler : departure_handlers_) {
        handler();
    }
}

void Node::review_owners()
{
    std::vector<std::shared_ptr<Owner>> departed;
    bool has_closed_some = false;
    {
        const std::lock_guard lock(owners_mutex_);
        for (auto entry = owners_.begin(); entry != owners_.end();) {
            if (entry->second->link().is_open()) {
                has_closed_some |= entry->second->take_news_of_closing();
                ++entry;
            } else {
                departed.push_back(entry->second);
                entry = owners_.erase(entry);
            }
        }
    }
    if (has_closed_some || !departed.empty()) {
        tell_of_departure();
    }
    for (const auto& handler : revocation_handlers_) {
        handler();
    }
}

}  // namespace zipc
