#pragma once

#include "host/shm/worker_segment.h"

namespace zipc::host {

// Shows initiators whether a worker polls, so that they can tell whether to wake its service
// thread.
class Heartbeat {
public:
    explicit Heartbeat(WorkerHeader& header) noexcept : header_(header) {}

    // The clock is read every 4 to 64 polls, aiming at one beat in each tuning::heartbeat_period.
    [[nodiscard]] bool is_due_after_poll() noexcept { return unlikely(--polls_until_beat_ <= 0); }
    Clock::time_point beat() noexcept;

    // Work for peers takes time too, and the heartbeat must not lapse meanwhile.
    void note_requests_served(std::size_t count) noexcept;
    void note_copy(Clock::time_point start) noexcept;

    // Tells initiators at once that nobody polls.
    void stop() noexcept;

    // False for an application that calls progress only now and then.
    [[nodiscard]] bool is_spinning() const noexcept { return is_spinning_; }

private:
    struct ThreadUsage {
        Clock::time_point taken;
        Clock::duration running{};
        long sleeps = 0;
    };

    void publish(Clock::time_point now) noexcept;
    [[nodiscard]] bool was_preempted_for(Clock::duration gap, Clock::time_point now) noexcept;

    WorkerHeader& header_;
    int polls_per_beat_ = 0;
    int polls_until_beat_ = 0;
    bool is_spinning_ = false;
    bool has_served_ = false;
    Clock::time_point last_beat_;
    Clock::time_point published_;
    Clock::time_point core_is_shared_until_;
    ThreadUsage usage_;
};

}  // namespace zipc::host
