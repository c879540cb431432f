#pragma once

#include "host/inbox.h"

#include <map>

namespace zipc::host {

// Routes peers' requests for rings to this process's inboxes.
class PostOffice {
public:
    explicit PostOffice(Server& server)
        : service_(
              server.serve<RingRequest>([this](const RingRequest& request, Server::Call& call) {
                  return route(request, call);
              }))
    {
    }

    Subscription add(IfaceId iface, Inbox& inbox)
    {
        Subscription listed([this, iface] {
            const std::lock_guard lock(mutex_);
            inboxes_.erase(iface);
        });
        const std::lock_guard lock(mutex_);
        inboxes_[iface] = &inbox;
        return listed;
    }

private:
    Outcome route(const RingRequest& request, Server::Call& call)
    {
        const std::lock_guard lock(mutex_);
        const auto found = inboxes_.find(request.iface);
        if (found == inboxes_.end()) {
            return destroyed_worker();
        }
        return found->second->admit(call);
    }

    std::mutex mutex_;
    std::map<IfaceId, Inbox*> inboxes_;
    Subscription service_;
};

}  // namespace zipc::host
