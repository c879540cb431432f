#include "peer/status.h"

#include "base/counters.h"
#include "base/fallbacks.h"
#include "base/mapping.h"

#include <cstdio>

namespace zipc {
namespace {

std::string status_text()
{
    std::string text;
    const auto add_line = [&text](const char* opening, const Reading& reading) {
        text.append(opening).append(reading.name) += ' ' + std::to_string(reading.value) + '\n';
    };
    for (const Reading& reading : total_readings()) {
        add_line("total ", reading);
    }
    for (const auto& [peer, readings] : readings_by_peer()) {
        std::array<char, 40> opening{};
        std::snprintf(opening.data(), opening.size(), "peer %016llx %d ", raw(peer.id), peer.pid);
        for (const Reading& reading : readings) {
            add_line(opening.data(), reading);
        }
    }
    for (const std::string& reason : fallbacks()) {
        text.append("fallback ").append(reason) += '\n';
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
