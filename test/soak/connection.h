#pragma once

#include "round.h"

#include <optional>

namespace zipc::soak {

// Local memory for one round at a time, and the latest round, which stays until the next.
struct Workspace {
    Workspace(Transport& transport, Memory memory) : store(transport, memory, Plan::workspace_size)
    {
    }

    BackingMemory store;
    std::unique_ptr<Round> round;
    bool is_in_use = false;
};

// An endpoint to one incarnation of a peer.
class Connection {
public:
    Connection(Incarnation self, Incarnation peer, Api api, Transport& transport, Random& random,
               const Blob& address);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    // Starts a round on a random part, unless that or the connection is taken. True if that called
    // UCX.
    bool try_to_start(Workspace& workspace);

    // True if it called UCX.
    bool advance();

    [[nodiscard]] bool is_spent() const;
    [[nodiscard]] bool has_round() const { return workspace_ != nullptr; }
    [[nodiscard]] bool is_at_rest() const { return !has_round() && !shared().has_gone(peer_); }

private:
    void on_loss();
    void insist_that_peer_has_gone(const char* event) const;

    const Incarnation self_;
    const Incarnation peer_;
    const Api api_;
    Transport& transport_;
    Random& random_;
    std::unique_ptr<Endpoint> channel_;
    std::array<std::uint64_t, memory_count> editions_{};  // Of the windows whose keys it has.
    std::uint64_t messages_sent_ = 0;
    Workspace* workspace_ = nullptr;  // These two during a round.
    WindowPart* part_ = nullptr;
    std::optional<Clock::time_point> known_gone_since_;
    std::optional<Clock::time_point> closing_time_;  // Once the error handler has run.
};

}  // namespace zipc::soak
