#pragma once

#include "base/alarm.h"
#include "host/client.h"
#include "window/node.h"

#include <map>

namespace zipc::host {

// Hands out lines, and serves their requests on the service thread when progress does not. A line
// outlives its interface, as windows do.
class Desk {
public:
    Desk(Node& node, OwnWindows& windows, Alarm timer);
    Desk(const Desk&) = delete;
    Desk& operator=(const Desk&) = delete;
    ~Desk();

    Outcome open();

    // Peers may ask for lines to the interface while the subscription lasts.
    Subscription add(IfaceId iface, const Descriptor& bell);

    [[nodiscard]] std::vector<std::shared_ptr<Client>> clients_at(IfaceId iface,
                                                                  Doorbell::Button button) const;

private:
    using Place = std::tuple<IfaceId, Doorbell::Button, std::uint64_t>;

    struct Watch {
        std::shared_ptr<Client> client;
        std::uint32_t served_at_last_round;
        unsigned idle_rounds;
    };

    static Place place_of(LineName name) noexcept
    {
        return {name.iface, name.button(), name.number};
    }

    Outcome admit(const LineRequest& request, Server::Call& call);
    void answer(const Summons& summons);
    void stay_with(Client& client);
    void watch(const Place& place, const std::shared_ptr<Client>& client);
    void make_round();
    void review_all();
    void forget(const Place& place);

    Node& node_;
    OwnWindows& windows_;
    const Alarm timer_;

    // The service thread's own.
    std::map<Place, Watch> watched_;
    unsigned rounds_made_ = 0;

    mutable std::mutex mutex_;  // Guards the three below. No request is served under it.
    std::map<IfaceId, const Descriptor*> bells_;
    std::map<Place, std::shared_ptr<Client>> clients_;
    std::uint64_t lines_made_ = 0;

    std::vector<Subscription> services_;
};

}  // namespace zipc::host
