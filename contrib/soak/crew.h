#pragma once

#include "board.h"
#include "support/observe.h"

#include <sys/types.h>

namespace zipc::soak {

// The workers' processes, by seat. Its own process stays out of UCX.
class Crew {
public:
    explicit Crew(const Options& options);
    Crew(const Crew&) = delete;
    Crew& operator=(const Crew&) = delete;
    ~Crew();

    void start(unsigned seat);
    bool kill(unsigned seat);  // False if there was nobody left to kill.
    void order(unsigned seat, Order order);
    void stop(unsigned seat, Clock::duration time);

    // Reaps and resumes. Throws if a worker has crashed, hung or found a fault.
    void watch();

    [[nodiscard]] bool is_vacant(unsigned seat) const { return members_[seat].pid == 0; }

    // The sums of zipc's counters, over the workers that lived to write them.
    [[nodiscard]] const test::CounterValues& counters() const { return counters_; }

    // Throws if the workers have left a file behind.
    void check_for_leftovers() const;

private:
    struct Member {
        pid_t pid = 0;
        Life life = Life::none;
        bool was_killed = false;
        bool is_stopped = false;
        Clock::time_point resume_time;
    };

    void bury(Member& member, int wait_status);

    const Options& options_;
    const test::ScratchDirectory scratch_;
    std::vector<Member> members_;
    test::CounterValues counters_;
};

}  // namespace zipc::soak
