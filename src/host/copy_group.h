#pragma once

#include "host/ledger.h"
#include "host/mover.h"
#include "host/team.h"

namespace zipc::host {

// Pieces that are copied together: by one system call, or by several cores. They go one way, and
// to one window. It is open from its first piece until submit(), and then out until it is finished.
class CopyGroup {
public:
    CopyGroup(const Line& line, Mover& mover, Ledger& ledger) noexcept
        : mover_(mover), ledger_(ledger), team_(line, mover.runtime(), mover.counters())
    {
    }

    [[nodiscard]] const Team& team() const noexcept { return team_; }
    [[nodiscard]] bool empty() const noexcept { return pieces_.empty(); }
    [[nodiscard]] bool is_open() const noexcept { return !empty() && !team_.is_out(); }

    // Whether the piece may join an open group.
    [[nodiscard]] bool accepts(Direction direction, Bytes local, Target target) const noexcept
    {
        return is_open() && direction == direction_ &&
               compare_keys(target.key->window().key(), key_->window().key()) == 0 &&
               rule_.accepts(written_by(direction, local, target));
    }

    // The group is empty, or accepts the piece. A full one is submitted.
    void add(Ledger::Ticket ticket, Direction direction, Bytes local, Target target);

    // Copies an open group. It is empty afterwards, unless the owner is slow with its last part.
    void submit();

    // For a group that is out.
    void try_to_finish();

    static Range written_by(Direction direction, Bytes local, Target target) noexcept
    {
        return {direction == Direction::put ? target.address : address_of(local.data), local.size};
    }

private:
    void finish(bool is_whole);
    void redo_one_by_one();

    Mover& mover_;
    Ledger& ledger_;
    Team team_;
    Direction direction_ = Direction::put;
    std::optional<RemoteKey> key_;  // The caller may release its own.
    std::vector<Piece> pieces_;
    std::vector<Ledger::Ticket> tickets_;
    std::size_t length_ = 0;
    BatchRule rule_;
    Mover::Carried carried_{};
};

}  // namespace zipc::host
