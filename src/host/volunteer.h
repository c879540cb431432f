#pragma once

#include "host/client.h"
#include "window/remote_window.h"

namespace zipc::host {

struct Runtime;

// The owner's share of one client's large copies. Only progress uses it.
class Volunteer {
public:
    // Copies a bounded amount of what the client has on offer.
    void lend_a_hand(Runtime& runtime, const Client& client);

private:
    enum class Turn { more_to_do, finished, spoiled };

    Turn take_parts(Runtime& runtime, const Client& client);
    bool meet(Runtime& runtime, const Client& client);
    bool read_job(Runtime& runtime, const Client& client);

    std::shared_ptr<Owner> initiator_;
    Clock::time_point next_attempt_;  // At meeting an initiator that did not answer.

    Board::Job job_{};
    std::vector<Piece> pieces_;  // Seen from this side. Empty if the job is not to be touched.
    Range span_;                 // The whole window.
    bool is_allocated_ = false;
    std::optional<RemoteWindow> buffer_;
};

}  // namespace zipc::host
