#pragma once

#include "uct/objects.h"

#include <cstdint>
#include <deque>
#include <utility>

namespace zipc::host {

// An endpoint's operations that did not end with their call, oldest first. Each ends when all that
// was posted up to it has, which makes a flush just one more.
class Ledger {
public:
    // A posted operation has no entry, and the next flush reports its failure.
    enum class Ticket : std::uint64_t { posted = 0 };

    enum class Kind : bool { transfer, flush };

    [[nodiscard]] bool empty() const noexcept { return count_ == 0; }

    Ticket open(uct_completion_t* done, Kind kind = Kind::transfer)
    {
        // Field by field, here and below: copying a whole entry would wait for its separate stores.
        Entry& entry = entries_.emplace_back();
        entry.done = done;
        entry.kind = kind;
        ++unsealed_;
        return Ticket{taken_ + ++count_};
    }

    // For an entry that was opened with none, in case its call should throw.
    void set_newest_completion(uct_completion_t* done) noexcept { entries_.back().done = done; }

    // Takes back the newest entry, whose operation ends with its call after all.
    ucs_status_t close_newest() noexcept
    {
        const ucs_status_t status = entries_.back().status;
        entries_.pop_back();
        --count_;
        unsealed_ -= unsealed_ != 0 ? 1 : 0;
        return status;
    }

    void fail(Ticket ticket, ucs_status_t status) noexcept
    {
        ucs_status_t& first =
            ticket == Ticket::posted ? unreported_ : entries_[index_of(ticket)].status;
        first = first == UCS_OK ? status : first;
    }

    [[nodiscard]] bool has_failed(Ticket ticket) const noexcept
    {
        return ticket != Ticket::posted && entries_[index_of(ticket)].status != UCS_OK;
    }

    // From now on, the entries so far wait only for this many requests.
    void seal(std::uint64_t requests) noexcept
    {
        for (auto entry = entries_.rbegin(); unsealed_ != 0; --unsealed_, ++entry) {
            entry->requests = requests;
        }
    }

    [[nodiscard]] bool has_finished(std::uint64_t requests_over) const noexcept
    {
        return count_ != unsealed_ && entries_.front().requests <= requests_over;
    }

    // Removes the oldest entry and runs its completion, which may destroy the ledger.
    void complete_oldest()
    {
        const Entry& oldest = entries_.front();
        uct_completion_t* done = oldest.done;
        const bool is_flush = oldest.kind == Kind::flush;
        const ucs_status_t status = oldest.status;
        entries_.pop_front();
        --count_;
        ++taken_;
        if (done == nullptr) {
            fail(Ticket::posted, status);
        } else {
            uct::complete(*done, is_flush ? take_unreported() : status);
        }
    }

    [[nodiscard]] bool has_unreported() const noexcept { return unreported_ != UCS_OK; }
    ucs_status_t take_unreported() noexcept { return std::exchange(unreported_, UCS_OK); }

private:
    struct Entry {
        uct_completion_t* done = nullptr;
        std::uint64_t requests = 0;  // Once sealed: how many of the line's it waits for.
        ucs_status_t status = UCS_OK;
        Kind kind = Kind::transfer;
    };

    [[nodiscard]] std::size_t index_of(Ticket ticket) const noexcept
    {
        return static_cast<std::uint64_t>(ticket) - taken_ - 1;
    }

    std::deque<Entry> entries_;
    std::uint64_t taken_ = 0;
    std::size_t count_ = 0;     // A deque takes long to count.
    std::size_t unsealed_ = 0;  // The newest ones.
    ucs_status_t unreported_ = UCS_OK;
};

}  // namespace zipc::host
