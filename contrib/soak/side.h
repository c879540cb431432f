#pragma once

#include "link.h"
#include "window.h"

namespace zipc::soak {

enum class Mood {
    busy,
    resting,   // It starts no round.
    retiring,  // It also closes its windows.
};

// All that a worker does through one API.
class Side : private Reader {
public:
    Side(Life self, Api api, unsigned seats, Dice& dice);

    // Does what is due, short of making progress. True if that called UCX.
    bool step(Mood mood);
    [[nodiscard]] Port& port() const { return *port_; }

    [[nodiscard]] bool may_close() const;

    // Whether it has no window, no round, and no endpoint to a peer that has gone.
    [[nodiscard]] bool is_quiet() const;

private:
    struct Sender {
        Life life = Life::none;
        std::uint64_t messages = 0;
    };

    void on_arrival(Label label, std::size_t size) override;
    void on_contents(Label label, Bytes contents, ucs_status_t status) override;
    [[nodiscard]] bool has_windows() const;
    bool meet_newcomers();
    bool start_a_round();

    const Life self_;
    const Api api_;
    Dice& dice_;
    std::vector<Life> met_;  // By seat.
    std::vector<PerLife<Sender>> senders_;
    std::unique_ptr<Port> port_;
    std::list<Window> windows_;
    std::list<Workspace> workspaces_;  // The longest unused first.
    std::list<Link> links_;
};

}  // namespace zipc::soak
