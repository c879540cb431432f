#pragma once

#include "peer/rpc_server.h"

namespace zipc {

// Asks a process for its counters, as 'zipc stat' does. The file holds lines of three kinds:
//   total NAME VALUE
//   peer ID PID NAME VALUE
//   fallback REASON
struct StatusRequest {
    static constexpr Opcode opcode = Opcode::status;
    struct Reply {
        static constexpr std::size_t file_count = 1;
    };
};

Subscription serve_status(RpcServer& server);

}  // namespace zipc
