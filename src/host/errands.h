#pragma once

#include "host/volunteer.h"

#include <list>

namespace zipc::host {

// What an interface's progress does for peers: it serves their requests, and takes parts of their
// copies. As with messages, only lines with recent work are polled.
class Errands {
public:
    Errands(Runtime& runtime, IfaceId iface, SharedMemory bell);
    Errands(const Errands&) = delete;
    Errands& operator=(const Errands&) = delete;
    ~Errands();

    void poll()
    {
        if (unlikely(bell().door.pressed.load(std::memory_order_relaxed) != 0)) {
            answer_bell();
        }
        for (Regular& regular : regulars_) {
            if (regular.client->has_request() || regular.client->has_offer()) {
                attend_to(regular);
            }
        }
        if (unlikely(--polls_until_beat_ <= 0)) {
            beat();
        }
    }

    // Tells peers at once that nobody polls.
    void stop_pulse() noexcept;

private:
    struct Regular {
        std::shared_ptr<Client> client;
        Volunteer volunteer;
        Clock::time_point last_seen;
        bool has_had_work = true;  // Since the last beat.
    };

    [[nodiscard]] Bell& bell() const noexcept { return bell_.mapping.as<Bell>(); }
    void answer_bell();
    void attend_to(Regular& regular);
    void beat();
    void show_pulse(Clock::time_point now) noexcept;

    Runtime& runtime_;
    const IfaceId iface_;
    const SharedMemory bell_;
    std::list<Regular> regulars_;
    int polls_per_beat_ = 0;
    int polls_until_beat_ = 0;
    Clock::time_point last_beat_;
    Clock::time_point shown_beat_;
    bool is_spinning_ = false;
    Subscription listed_;
};

}  // namespace zipc::host
