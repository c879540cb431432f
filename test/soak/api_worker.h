#pragma once

#include "connection.h"
#include "window.h"

namespace zipc::soak {

enum class Phase {
    busy,
    resting,   // It starts no round.
    retiring,  // It also closes its windows.
};

// All that a worker does through one API.
class ApiWorker : private Reader {
public:
    ApiWorker(Incarnation self, Api api, unsigned ranks, Random& random);

    // Does what is due, short of making progress. True if that called UCX.
    bool step(Phase phase);
    [[nodiscard]] Transport& transport() const { return *transport_; }

    [[nodiscard]] bool may_close() const;

    // Whether it has no window, no round, and no endpoint to a peer that has gone.
    [[nodiscard]] bool is_quiet() const;

private:
    struct Sender {
        Incarnation incarnation = Incarnation::none;
        std::uint64_t messages = 0;
    };

    void on_arrival(MessageHeader label, std::size_t size) override;
    void on_contents(MessageHeader label, Bytes contents, ucs_status_t status) override;
    [[nodiscard]] bool has_windows() const;
    bool meet_newcomers();
    bool start_a_round();

    const Incarnation self_;
    const Api api_;
    Random& random_;
    std::vector<Incarnation> met_;  // By rank.
    std::vector<PerIncarnation<Sender>> senders_;
    std::unique_ptr<Transport> transport_;
    std::list<Window> windows_;
    std::list<Workspace> workspaces_;  // The longest unused first.
    std::list<Connection> connections_;
};

}  // namespace zipc::soak
