#pragma once

#include "base/report.h"
#include "base/summary_record.h"
#include "peer/address.h"
#include "peer/rpc_server.h"
#include "peer/wakeup.h"
#include "window/peer.h"

#include <set>
#include <unordered_map>

namespace zipc {

struct ProcessSettings {
    std::string socket_directory;
    std::string report_pattern;
    RpcClient::Timeout timeout{};
    bool sets_ptracer = false;
};

// This process as its peers see it, and its peers as it sees them. All transports and UCX contexts
// share one; the first to ask supplies the settings.
class LocalProcess {
public:
    static Result<std::shared_ptr<LocalProcess>> shared(const ProcessSettings& settings);
    static Result<std::shared_ptr<LocalProcess>> start(const ProcessSettings& settings);

    LocalProcess(const LocalProcess&) = delete;
    LocalProcess& operator=(const LocalProcess&) = delete;
    ~LocalProcess();

    [[nodiscard]] ProcessId id() const noexcept { return id_; }
    [[nodiscard]] RpcClient::Timeout timeout() const noexcept { return settings_.timeout; }
    [[nodiscard]] WindowTable& table() const noexcept { return *table_; }
    [[nodiscard]] EventLoop& loop() const noexcept { return *loop_; }
    [[nodiscard]] RpcServer& server() const noexcept { return *server_; }
    [[nodiscard]] IfaceId new_iface_id() noexcept { return IfaceId{++ifaces_made_}; }

    [[nodiscard]] SocketSpace space() const noexcept { return space_; }
    [[nodiscard]] Address identity_page() const noexcept
    {
        return address_of(identity_page_.data());
    }
    [[nodiscard]] IfaceAddress address(IfaceId iface) const noexcept
    {
        return {WireVersion::current, id_, iface, space_, pid_, number_of(table_->file())};
    }

    // The label of a process's memfd, for open_peer_memfd(). It matches only between processes that
    // can also reach each other's sockets and name each other by pid.
    [[nodiscard]] std::string label(const char* kind, ProcessId process,
                                    std::uint64_t number) const;

    // On first use, each asks the peer for its table, unless its address lets us open that.
    Result<std::shared_ptr<Peer>> peer(ProcessId id, RpcClient::Timeout patience);
    Result<std::shared_ptr<Peer>> peer(ProcessId id) { return peer(id, timeout()); }
    Result<std::shared_ptr<Peer>> peer(const IfaceAddress& address);

    // The same, but it never asks. Null if it would have to.
    std::shared_ptr<Peer> try_peer(const IfaceAddress& address);

    // Wakes an interface of any process or, with no interface, its service thread.
    void wake(ProcessId process, IfaceId iface) const noexcept
    {
        wakeup_sender_->wake(wakeup_name(process, iface), Wakeup::work);
    }
    [[nodiscard]] SocketName wakeup_name(ProcessId process, IfaceId iface) const noexcept
    {
        return name_.for_waking(process, iface);
    }

    // Whether the process's sockets have closed, which happens after its last thread has ended. It
    // makes a system call, but takes no lock and does not allocate.
    [[nodiscard]] bool has_exited(ProcessId process) const noexcept
    {
        return !wakeup_sender_->is_bound(wakeup_name(process, IfaceId::none));
    }

    // Has peers drop their mappings of windows that were just revoked: subscribers at once, and the
    // others at their next tick. It takes no lock.
    void announce_revocation() noexcept;
    void add_subscriber(ProcessId peer);  // On the service thread.

    // Tells all peers that an interface has closed.
    void announce_closing() const noexcept { ++table_->header().interfaces_closed; }

    // These handlers run on the service thread: when it has been woken; when some peer has revoked
    // a window or gone; and when some peer has closed an interface or gone.
    Subscription on_wakeup(EventLoop::Handler handler);
    Subscription on_revocation(EventLoop::Handler handler);
    Subscription on_departure(EventLoop::Handler handler);

    // Warns that some bytes take a slower route, once for each cause, whatever the peer.
    void explain_fallback(const std::string& reason);

private:
    LocalProcess(ProcessSettings settings, ProcessId id, const SocketName& name);
    Outcome open();
    Outcome start_service_thread();
    std::shared_ptr<Peer> known_peer(ProcessId id);
    Result<std::shared_ptr<Peer>> add_peer(ProcessId id, pid_t pid, const Descriptor& table_file);
    void handle_wakeups();
    void review_peers();

    const ProcessSettings settings_;
    const ProcessId id_;
    const pid_t pid_;
    const SocketName name_;
    const SocketSpace space_;
    const std::uint64_t surroundings_;
    const Report report_;
    const SummaryRecord summary_record_;
    Mapping identity_page_;
    std::atomic<std::uint64_t> ifaces_made_{0};
    std::unique_ptr<WindowTable> table_;
    std::optional<WakeupSender> wakeup_sender_;
    std::optional<WakeupReceiver> wakeups_;
    std::unique_ptr<EventLoop> loop_;
    std::unique_ptr<RpcServer> server_;
    std::vector<Subscription> services_;

    // Guarded by the loop's pause().
    std::list<EventLoop::Handler> wakeup_handlers_;
    std::list<EventLoop::Handler> revocation_handlers_;
    std::list<EventLoop::Handler> departure_handlers_;
    std::set<ProcessId> subscribers_;
    std::size_t subscribers_before_pruning_ = 256;

    std::atomic<bool> has_subscribers_{false};
    std::atomic<bool> must_tell_subscribers_{false};
    std::atomic<ProcessId> last_silent_{ProcessId::none};
    LoggedCauses fallbacks_;

    std::mutex peers_mutex_;
    std::unordered_map<ProcessId, std::shared_ptr<Peer>> peers_;
};

}  // namespace zipc
