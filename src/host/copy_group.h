#pragma once

#include "host/ledger.h"
#include "host/mover.h"
#include "host/pace.h"
#include "host/request_queue.h"
#include "host/team.h"

namespace zipc::host {

// Pieces that are copied together: by one system call, or by several cores. They go one way, and
// to one window. It is open from its first piece until submit(), and then busy until it is
// finished.
class CopyGroup {
public:
    CopyGroup(const Line& line, Mover& mover, Ledger& ledger, RequestQueue& requests,
              const Pace& pace) noexcept
        : mover_(mover),
          ledger_(ledger),
          requests_(requests),
          pace_(pace),
          team_(line, mover.runtime(), mover.counters())
    {
    }

    [[nodiscard]] const Team& team() const noexcept { return team_; }
    [[nodiscard]] bool empty() const noexcept { return pieces_.empty(); }
    [[nodiscard]] bool is_open() const noexcept { return !empty() && !is_busy(); }
    [[nodiscard]] bool is_busy() const noexcept { return team_.is_out() || next_leftover_; }

    // Whether the piece may join an open group.
    [[nodiscard]] bool accepts(Direction direction, Bytes local, Target target) const noexcept
    {
        return is_open() && direction == direction_ &&
               compare_keys(target.key->window().key(), key_->window().key()) == 0 &&
               rule_.accepts(written_by(direction, local, target));
    }

    [[nodiscard]] bool rewrites(Direction direction, Bytes local, Target target) const noexcept
    {
        return rule_.overlaps(written_by(direction, local, target));
    }

    // The group is empty, or accepts the piece. A full one is submitted.
    void add(Ledger::Ticket ticket, Direction direction, Bytes local, Target target);

    // Copies an open group. It is empty afterwards, unless the owner is slow with its last part,
    // or has to serve more than its ring holds.
    void submit();

    // For a group that is busy.
    void try_to_finish();
    void abandon_leftovers() noexcept;

    static Range written_by(Direction direction, Bytes local, Target target) noexcept
    {
        return {direction == Direction::put ? target.address : address_of(local.data), local.size};
    }

private:
    void finish(bool is_whole);
    void redo_one_by_one();
    void clear() noexcept;

    Mover& mover_;
    Ledger& ledger_;
    RequestQueue& requests_;
    const Pace& pace_;
    Team team_;
    Direction direction_ = Direction::put;
    std::optional<RemoteKey> key_;  // The caller may release its own.
    std::vector<Piece> pieces_;
    std::vector<Ledger::Ticket> tickets_;
    std::size_t length_ = 0;
    std::optional<std::size_t> next_leftover_;  // Once the copy as a whole has failed.
    BatchRule rule_;
    Mover::Carried carried_{};
};

}  // namespace zipc::host
