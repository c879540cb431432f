#pragma once

#include "base/report.h"
#include "peer/server.h"
#include "window/owner.h"

#include <unordered_map>

namespace zipc {

struct NodeSettings {
    std::string socket_directory;
    std::string report_pattern;
    Link::Timeout timeout{};
    bool sets_ptracer = false;
};

// This process as its peers see it, and its peers as it sees them. All transports and UCX contexts
// share one; the first to ask supplies the settings.
class Node {
public:
    static Result<std::shared_ptr<Node>> shared(const NodeSettings& settings);
    static Result<std::shared_ptr<Node>> start(const NodeSettings& settings);

    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    ~Node();

    [[nodiscard]] ProcessId id() const noexcept { return id_; }
    [[nodiscard]] Link::Timeout timeout() const noexcept { return settings_.timeout; }
    [[nodiscard]] WindowTable& table() const noexcept { return *table_; }
    [[nodiscard]] EventLoop& loop() const noexcept { return *loop_; }
    [[nodiscard]] Server& server() const noexcept { return *server_; }
    [[nodiscard]] IfaceId new_iface_id() noexcept { return IfaceId{++ifaces_made_}; }

    [[nodiscard]] SocketSpace space() const noexcept { return space_; }
    [[nodiscard]] Address landmark() const noexcept { return address_of(landmark_.data()); }

    // Connects on first use.
    Result<std::shared_ptr<Owner>> owner(ProcessId id, Link::Timeout patience);
    Result<std::shared_ptr<Owner>> owner(ProcessId id) { return owner(id, timeout()); }

    // Has peers drop their mappings of windows that were just revoked. It takes no lock.
    void announce_revocation() const noexcept;

    // The handler runs on the service thread whenever some owner has revoked a window or gone.
    Subscription on_revocation(EventLoop::Handler handler);

    // Tells all peers that an interface has closed.
    void announce_closing() const noexcept;

    // The handler runs on the service thread whenever some peer has gone or closed an interface.
    Subscription on_departure(EventLoop::Handler handler);

    // Warns that some bytes take a slower route, once for each cause, whatever the peer.
    void explain_fallback(const std::string& reason);

private:
    Node(NodeSettings settings, ProcessId id);
    Outcome open();
    Outcome answer(const TableRequest& request, Server::Call& call) const;
    Result<std::shared_ptr<Owner>> connect(ProcessId id, Link::Timeout patience);
    void review_owners();
    void tell_of_departure();

    const NodeSettings settings_;
    const ProcessId id_;
    const SocketSpace space_;
    const Report report_;
    Mapping landmark_;
    std::atomic<std::uint64_t> ifaces_made_{0};
    std::unique_ptr<WindowTable> table_;
    std::unique_ptr<EventLoop> loop_;
    std::unique_ptr<Server> server_;
    Subscription table_service_;
    Subscription status_service_;
    Subscription callers_watch_;

    // Guarded by the loop's pause().
    std::list<EventLoop::Handler> revocation_handlers_;
    std::list<EventLoop::Handler> departure_handlers_;

    std::atomic<ProcessId> last_silent_{ProcessId::none};

    LoggedCauses fallbacks_;

    std::mutex owners_mutex_;  // No Owner is destroyed under it, for that pauses the loop.
    std::unordered_map<ProcessId, std::shared_ptr<Owner>> owners_;
};

}  // namespace zipc
