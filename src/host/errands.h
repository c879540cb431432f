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

    // For progress. `has_mail` tells whether a message waits; without it, no chain is stayed for.
    void poll(const std::function<bool()>& has_mail)
    {
        if (unlikely(bell().door.pressed.load(std::memory_order_relaxed) != 0)) {
            answer_bell();
        }
        for (Regular& regular : regulars_) {
            if (regular.client->has_request() || regular.client->has_offer()) {
                attend_to(regular, has_mail);
            }
        }
        if (unlikely(--polls_until_beat_ <= 0)) {
            beat();
        }
    }

    // For a worker that waits for an answer of its own.
    void poll_briefly()
    {
        chains_to_pass_up_ = most_chains_passed_up;
        poll({});
    }

    // Tells peers at once that nobody polls.
    void stop_pulse() noexcept;

private:
    static constexpr unsigned most_chains_passed_up = 64;

    struct Regular {
        std::shared_ptr<Client> client;
        Volunteer volunteer;
        Clock::time_point last_seen;
        bool has_had_work = true;  // Since the last beat.
    };

    [[nodiscard]] Bell& bell() const noexcept { return bell_.mapping.as<Bell>(); }
    [[gnu::noinline]] void answer_bell();
    void attend_to(Regular& regular, const std::function<bool()>& has_mail);
    unsigned serve_chain(Client& client, const std::function<bool()>& has_mail);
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
    unsigned chains_to_pass_up_ = 0;
    Subscription listed_;
};

}  // namespace zipc::host
