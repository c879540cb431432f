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
    carried_ = mover_.carry(direction_, {pieces_.data(), pieces_.size()}, pace_.run_length(), *key_,
                            team_.is_worth_it(length_) ? &team_ : nullptr);
    if (!team_.is_out()) {
        finish(carried_.fault == 0);
        return;
    }
    for (const auto deadline = Clock::now() + wait_for_the_owner;
         team_.is_out() && Clock::now() < deadline;) {
        try_to_finish();
    }
}

void CopyGroup::try_to_finish()
{
    if (next_leftover_) {
        redo_one_by_one();
    } else if (team_.is_out() && team_.try_to_dismiss()) {
        finish(carried_.fault == 0 && !team_.is_spoiled());
    }
}

void CopyGroup::finish(bool is_whole)
{
    if (is_whole) {
        mover_.count(direction_, length_, carried_);
        clear();
    } else {
        next_leftover_ = 0;
        redo_one_by_one();
    }
}

// Copying twice does no harm, and shows which operations are at fault. What no path of our own
// reaches, the owner serves.
void CopyGroup::redo_one_by_one()
{
    const Key& key = key_->window().key();
    Target whole{key.range.base, &*key_};
    const ucs_status_t of_window = mover_.check(whole, key.range.length);
    for (std::size_t& index = *next_leftover_; index < pieces_.size(); ++index) {
        const Ledger::Ticket ticket = tickets_[index];
        Stretch rest{pieces_[index].here, {pieces_[index].there, &*key_}};
        if (of_window != UCS_OK || ledger_.has_failed(ticket)) {
            ledger_.fail(ticket, of_window);
        } else if (const auto status = mover_.move(direction_, rest.local, rest.target)) {
            ledger_.fail(ticket, *status);
        } else if (requests_.move_what_fits(ticket, direction_, rest); rest.local.size != 0) {
            pieces_[index] = {rest.local, rest.target.address};
            return;
        }
    }
    clear();
}

void CopyGroup::abandon_leftovers() noexcept
{
    if (next_leftover_) {
        for (std::size_t index = *next_leftover_; index < tickets_.size(); ++index) {
            ledger_.fail(tickets_[index], UCS_ERR_CANCELED);
        }
        clear();
    }
}

void CopyGroup::clear() noexcept
{
    pieces_.clear();
    tickets_.clear();
    rule_.clear();
    length_ = 0;
    next_leftover_.reset();
    key_.reset();
}

}  // namespace zipc::host
