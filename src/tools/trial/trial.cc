#include "tools/trial/trial.h"

#include "base/ids.h"

#include <sstream>

namespace zipc::tool {

TrialResult run_trial(const Trial& trial, std::vector<Variable> variables)
{
    std::vector<std::string> words{"trial", trial.libucp, std::to_string(raw(trial.memory)),
                                   std::to_string(trial.seconds), "--operations"};
    for (const Operation operation : trial.operations) {
        words.push_back(std::to_string(raw(operation)));
    }
    words.emplace_back("--sizes");
    for (const std::size_t size : trial.sizes) {
        words.push_back(std::to_string(size));
    }
    // The last value of a variable holds, so the caller may change these.
    variables.insert(variables.begin(), {{"UCX_ZIPC_REPORT", "/dev/stdout"},
                                         {"UCX_LOG_FILE", "stdout"},
                                         {"UCX_LOG_LEVEL", "warn"},
                                         {"UCX_NET_DEVICES", "lo"},
                                         {"UCX_HANDLE_ERRORS", "none"},
                                         {"UCX_WARN_UNUSED_ENV_VARS", "n"}});
    TrialResult result{run_self(words, variables), {}, {}};
    for (const std::string& report : result.transcript.tagged("{")) {
        for (const auto& [name, value] : parse_report('{' + report).by_name) {
            result.counters.by_name[name] += value;
        }
    }
    for (const std::string& line : result.transcript.tagged(finding_tag)) {
        unsigned operation = 0;
        int distance = -1;
        Timing& timing = result.timings.emplace_back();
        std::istringstream(line) >> operation >> timing.size >> timing.latency_seconds >>
            timing.bytes_per_second >> distance;
        timing.distance = distance < 0 ? std::nullopt : std::optional(CoreDistance(distance));
        timing.operation = Operation{operation};
    }
    return result;
}

}  // namespace zipc::tool
