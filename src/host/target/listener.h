#pragma once

#include "base/alarm.h"
#include "host/target/inbound_connection.h"

#include <map>

namespace zipc::host {

inline Error destroyed_worker()
{
    return failure(UCS_ERR_UNREACHABLE, "that worker has been destroyed; exchange a new address");
}

// One interface's segment, and the connections that lead to it. The worker and the service thread
// share it. It outlives the interface until the last of those connections has ended.
class Listener {
public:
    using Connections = std::vector<std::shared_ptr<InboundConnection>>;

    static Result<std::shared_ptr<Listener>> make(LocalProcess& process);

    Listener(LocalProcess& process, IfaceId iface, Descriptor segment, Mapping header, Alarm alarm);

    [[nodiscard]] const IfaceAddress& address() const noexcept { return address_; }
    [[nodiscard]] WorkerHeader& header() const noexcept { return header_.as<WorkerHeader>(); }

    // Wakes the worker. It lasts until close().
    [[nodiscard]] const Alarm& alarm() const noexcept { return *alarm_; }

    // Clears one of the header's doorbells, and appends the connections that it pointed to.
    void answer(Doorbell& doorbell, Connections& rung);
    [[nodiscard]] Connections all_connections();

    // Tells all initiators that no more messages are read.
    void close();

    // The rest is for the service thread.
    Outcome accept(const ConnectRequest& request, RpcServer::Call& call);
    void wake_worker();
    void remove(const InboundConnection& connection);
    [[nodiscard]] bool has_ended();

private:
    void accept_arrivals();
    void accept_unlisted();
    [[nodiscard]] bool accept_block(BlockNumber block);

    LocalProcess& process_;
    IfaceAddress address_;
    const Mapping header_;

    std::mutex mutex_;  // Guards all below. No message is read and no request is served under it.
    Descriptor segment_;
    std::optional<Alarm> alarm_;
    std::multimap<Doorbell::Index, std::shared_ptr<InboundConnection>> connections_;
    std::uint32_t files_made_ = 0;
    off_t next_unseen_offset_ = WorkerHeader::offset_of(BlockNumber{1});
};

}  // namespace zipc::host
