#include "peer/status.h"

#include "base/counters.h"
#include "base/mapping.h"
#include "base/summary_record.h"

#include <cstdio>

namespace zipc {
namespace {

std::string status_text()
{
    std::string text = totals_and_fallbacks();
    for (const auto& [peer, readings] : readings_by_peer()) {
        std::array<char, 40> opening{};
        std::snprintf(opening.data(), opening.size(), "peer %016llx %d ", raw(peer.id), peer.pid);
        for (const Reading& reading : readings) {
            text.append(opening.data()).append(reading.name) +=
                ' ' + std::to_string(reading.value) + '\n';
        }
    }
    return text;
}

}  // namespace

Subscription serve_status(RpcServer& server)
{
    return server.serve<StatusRequest>([](const StatusRequest&, RpcServer::Call& call) -> Outcome {
        const std::string text = status_text();
        const auto file = make_shared_file("zipc-status", text.size());
        if (!file) {
            return file.error();
        }
        if (::write(file->get(), text.data(), text.size()) != static_cast<ssize_t>(text.size())) {
            return system_failure("write the counters");
        }
        return call.answer(StatusRequest::Reply{}, {&*file});
    });
}

}  // namespace zipc
