#pragma once

#include "host/target/listener.h"

namespace zipc::host {

// What the service thread does for the connections to all of this process's interfaces. It accepts
// them, serves their requests when progress does not, and removes them when their initiators have
// left. At each tick it also finds what no doorbell announced, such as a killed sender's last
// message.
class ConnectionService {
public:
    static std::shared_ptr<ConnectionService> shared(const std::shared_ptr<Runtime>& runtime);

    explicit ConnectionService(std::shared_ptr<Runtime> runtime);

    Result<std::shared_ptr<Listener>> listen();

private:
    void answer_doorbells();
    void serve(Listener& listener, InboundConnection& connection);
    void review_all();
    void review(Listener& listener, InboundConnection& connection, bool may_probe);
    [[nodiscard]] bool has_left(InboundConnection& connection, bool may_probe);

    const std::shared_ptr<Runtime> runtime_;
    LocalProcess& process_;

    // Guarded by the loop's pause().
    std::map<IfaceId, std::shared_ptr<Listener>> listeners_;
    std::uint64_t ticks_ = 0;

    std::vector<Subscription> services_;
};

}  // namespace zipc::host
