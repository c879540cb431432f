#pragma once

#include "peer/server.h"

namespace zipc {

// Asks a process for its counters, as 'zipc stat' does. The file holds lines of three kinds:
//   total NAME VALUE
//   peer ID PID NAME VALUE
//   fallback REASON
struct StatusRequest {
    static constexpr Topic topic = Topic::status;
    struct Reply {
        static constexpr std::size_t file_count = 1;
    };
};

Subscription serve_status(Server& server);

}  // namespace zipc
