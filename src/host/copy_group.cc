#include "host/copy_group.h"

#include "base/thread.h"

namespace zipc::host {
namespace {

// Long enough for two cores to share well, and short enough to leave a posting call promptly.
constexpr std::size_t max_batch_length = 16 * MiB;

// Longer than any part takes, unless the owner has lost its core.
constexpr std::chrono::microseconds wait_for_the_owner{200};

}  // namespace

void CopyGroup::add(Ledger::Ticket ticket, Direction direction, Bytes local, Target target)
{
    // Nothing below may throw half-way.
    pieces_.reserve(BatchRule::max_copies);
    tickets_.reserve(BatchRule::max_copies);
    rule_.add(written_by(direction, local, target));
    if (empty()) {
        direction_ = direction;
        key_.emplace(*target.key);
    }
    pieces_.push_back({local, target.address, length_});
    tickets_.push_back(ticket);
    length_ += local.size;
    if (rule_.is_full() || length_ >= max_batch_length) {
        submit();
    }
}

void CopyGroup::submit()
{
    if (!is_open()) {
        return;
    }
    if (pieces_.size() > 1) {
        mover_.counters().add(Counter::batches);
    }
    carried_ = mover_.carry(direction_, {pieces_.data(), pieces_.size()}, *key_,
                            team_.is_worth_it(length_) ? &team_ : nullptr);
    if (!team_.is_out()) {
        finish(carried_.fault == 0);
        return;
    }
    for (const auto deadline = Clock::now() + wait_for_the_owner;
         !empty() && Clock::now() < deadline;) {
        try_to_finish();
    }
}

void CopyGroup::try_to_finish()
{
    if (team_.is_out() && team_.try_to_dismiss()) {
        finish(carried_.fault == 0 && !team_.is_spoiled());
    }
}

void CopyGroup::finish(bool is_whole)
{
    if (is_whole) {
        mover_.count(direction_, length_, carried_);
    } else {
        redo_one_by_one();
    }
    pieces_.clear();
    tickets_.clear();
    rule_.clear();
    length_ = 0;
    key_.reset();
}

// Copying twice does no harm, and shows which operations are at fault.
void CopyGroup::redo_one_by_one()
{
    const Key& key = key_->window().key();
    const ucs_status_t of_window =
        mover_.check(key.owner, {key.range.base, &*key_}, key.range.length);
    for (std::size_t index = 0; index < pieces_.size(); ++index) {
        const Piece& piece = pieces_[index];
        if (of_window != UCS_OK || ledger_.has_failed(tickets_[index])) {
            ledger_.fail(tickets_[index], of_window);
            continue;
        }
        const auto status = mover_.move(direction_, piece.here, {piece.there, &*key_});
        ledger_.fail(tickets_[index], status.value_or(UCS_ERR_UNREACHABLE));
    }
}

}  // namespace zipc::host
