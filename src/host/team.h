#pragma once

#include "host/line.h"
#include "host/runtime.h"

namespace zipc::host {

// The initiator's side of a line's board: it shares one copy at a time with the owner.
class Team {
public:
    static constexpr std::size_t least_shared = 256 * KiB;

    Team(const Line& line, Runtime& runtime, Counters& counters) noexcept
        : line_(line), runtime_(runtime), counters_(counters)
    {
    }

    [[nodiscard]] bool is_willing() const noexcept
    {
        return runtime_.settings.owner_parts && !board().unwilling.load(std::memory_order_relaxed);
    }
    [[nodiscard]] bool is_worth_it(std::size_t length) const noexcept;

    // Returns when no part is left to claim. The owner may then still hold one.
    void copy(Direction direction, Pieces pieces, RunLength run, const RemoteWindow& window,
              const SplitJob::CopyPart& copy_part);

    // A claimed part ends only when the owner is done with it, or has died.
    [[nodiscard]] bool is_out() const noexcept { return is_out_; }
    [[nodiscard]] bool try_to_dismiss() noexcept;

    // Once dismissed: whether some part may not have been copied.
    [[nodiscard]] bool is_spoiled() const noexcept { return is_spoiled_; }

private:
    [[nodiscard]] Board& board() const noexcept { return line_.layout().board; }
    void post(Board::Job job, Pieces pieces);

    const Line& line_;
    Runtime& runtime_;
    Counters& counters_;
    std::uint64_t jobs_posted_ = 0;
    std::size_t length_ = 0;
    bool is_out_ = false;
    bool is_spoiled_ = false;
};

}  // namespace zipc::host
