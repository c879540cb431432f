#pragma once

#include "round.h"

#include <optional>

namespace zipc::soak {

// Local memory for one round at a time, and the latest round, which stays until the next.
struct Workspace {
    Workspace(Port& port, Memory memory) : store(port, memory, Plan::workspace_size) {}

    Store store;
    std::unique_ptr<Round> round;
    bool is_in_use = false;
};

// An endpoint to one life of a peer.
class Link {
public:
    Link(Life self, Life peer, Api api, Port& port, Dice& dice, const Blob& address);
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link();

    // Starts a round on a random plot, unless that or the link is taken. True if that called UCX.
    bool try_to_start(Workspace& workspace);

    // True if it called UCX.
    bool advance();

    [[nodiscard]] bool is_spent() const;
    [[nodiscard]] bool has_round() const { return workspace_ != nullptr; }
    [[nodiscard]] bool is_at_rest() const { return !has_round() && !board().has_gone(peer_); }

private:
    void on_loss();
    void insist_that_peer_has_gone(const char* event) const;

    const Life self_;
    const Life peer_;
    const Api api_;
    Port& port_;
    Dice& dice_;
    std::unique_ptr<Channel> channel_;
    std::array<std::uint64_t, memory_count> editions_{};  // Of the windows whose keys it has.
    std::uint64_t messages_sent_ = 0;
    Workspace* workspace_ = nullptr;  // These two during a round.
    Plot* plot_ = nullptr;
    std::optional<Clock::time_point> known_gone_since_;
    std::optional<Clock::time_point> closing_time_;  // Once the error handler has run.
};

}  // namespace zipc::soak
