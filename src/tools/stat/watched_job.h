#pragma once

#include "base/clock.h"
#include "base/descriptor.h"
#include "tools/common/readings.h"

#include <optional>
#include <vector>

namespace zipc::tool {

struct Snapshot {
    struct Peer {
        pid_t pid = 0;  // 0 if the job cannot see into its PID namespace.
        Readings counters;
    };

    pid_t pid;
    Clock::time_point taken;
    Readings counters;
    std::map<std::string, Peer> peers;  // By zipc's id of the process.
    std::vector<std::string> fallbacks;
};

// This user's, each with the name of its program.
std::map<pid_t, std::string> processes_with_zipc();

// Asks the service thread of a running process. Failures throw std::runtime_error, with
// the cause and the remedy.
class WatchedJob {
public:
    enum class Wait { briefly, while_it_lives };  // For a job that is stopped.

    explicit WatchedJob(pid_t pid);

    // Nothing once the process has exited or closed UCX.
    [[nodiscard]] std::optional<Snapshot> look(Wait wait) const;

private:
    pid_t pid_;
    std::string socket_name_;
    Descriptor socket_file_;  // If the name is a path by way of this descriptor.
};

}  // namespace zipc::tool
