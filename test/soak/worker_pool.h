#pragma once

#include "shared_state.h"
#include "support/observe.h"

#include <sys/types.h>

namespace zipc::soak {

// The workers' processes, by rank. Its own process stays out of UCX.
class WorkerPool {
public:
    explicit WorkerPool(const Options& options);
    WorkerPool(const WorkerPool&) = delete;
    WorkerPool& operator=(const WorkerPool&) = delete;
    ~WorkerPool();

    void start(unsigned rank);
    bool kill(unsigned rank);  // False if there was nobody left to kill.
    void order(unsigned rank, Command order);
    void stop(unsigned rank, Clock::duration time);

    // Reaps and resumes. Throws if a worker has crashed, hung or found a fault.
    void watch();

    [[nodiscard]] bool is_vacant(unsigned rank) const { return members_[rank].pid == 0; }

    // The sums of zipc's counters, over the workers that lived to write them.
    [[nodiscard]] const test::CounterValues& counters() const { return counters_; }

    // Throws if the workers have left a file behind.
    void check_for_leftovers() const;

private:
    struct Member {
        pid_t pid = 0;
        Incarnation incarnation = Incarnation::none;
        bool was_killed = false;
        bool is_stopped = false;
        Clock::time_point resume_time;
    };

    void reap(Member& member, int wait_status);

    const Options& options_;
    const test::ScratchDirectory scratch_;
    std::vector<Member> members_;
    test::CounterValues counters_;
};

}  // namespace zipc::soak
