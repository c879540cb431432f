#include "tools/json.h"

#include "base/ids.h"
#include "tools/bench/bench.h"
#include "tools/doctor/diagnosis.h"
#include "tools/stat/watched_job.h"

#include <nlohmann/json.hpp>

namespace zipc::tool {
namespace {

using Json = nlohmann::json;

// Paths and settings need not be UTF-8.
std::string written(const Json& json, int indent)
{
    return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

std::string as_json(const Comparison& comparison)
{
    Json results = Json::array();
    for (const auto& [transports, timings] : comparison.contenders) {
        for (const Timing& timing : timings) {
            results.push_back({{"transports", transports},
                               {"operation", operation_names.at(raw(timing.operation))},
                               {"bytes", timing.size},
                               {"cores", distance_names.at(raw(*timing.distance))},
                               {"latency_seconds", timing.latency_seconds},
                               {"bytes_per_second", timing.bytes_per_second}});
        }
    }
    return written({{"conditions", comparison.conditions}, {"results", results}}, 2);
}

std::string as_json(const Diagnosis& diagnosis)
{
    Json findings = Json::array();
    for (const Finding& finding : diagnosis.findings) {
        findings.push_back({{"check", finding.check},
                            {"verdict", verdict_names.at(raw(finding.verdict))},
                            {"text", finding.text},
                            {"remedy", finding.remedy}});
    }
    return written({{"usable", diagnosis.zipc_would_be_used()}, {"findings", findings}}, 2);
}

std::string as_json(const Snapshot& snapshot)
{
    Json peers = Json::array();
    for (const auto& [id, peer] : snapshot.peers) {
        peers.push_back({{"id", id}, {"pid", peer.pid}, {"counters", peer.counters.by_name}});
    }
    return written({{"pid", snapshot.pid},
                    {"counters", snapshot.counters.by_name},
                    {"peers", peers},
                    {"fallbacks", snapshot.fallbacks}},
                   -1);
}

}  // namespace zipc::tool
