#pragma once

#include <uct/api/uct.h>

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

    struct Entry {
        uct_completion_t* done;
        std::uint64_t requests;  // Once sealed: how many of the line's it waits for.
        ucs_status_t status;
        Kind kind;
    };

    [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }

    Ticket open(uct_completion_t* done, Kind kind = Kind::transfer)
    {
        entries_.push_back({done, 0, UCS_OK, kind});
        return Ticket{taken_ + entries_.size()};
    }

    // For an entry that was opened with none, in case its call should throw.
    void set_newest_completion(uct_completion_t* done) noexcept { entries_.back().done = done; }

    // Takes back the newest entry, whose operation ends with its call after all.
    ucs_status_t close_newest() noexcept
    {
        const ucs_status_t status = entries_.back().status;
        entries_.pop_back();
        sealed_ = std::min(sealed_, entries_.size());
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
        for (; sealed_ < entries_.size(); ++sealed_) {
            entries_[sealed_].requests = requests;
        }
    }

    [[nodiscard]] bool has_finished(std::uint64_t requests_over) const noexcept
    {
        return sealed_ != 0 && entries_.front().requests <= requests_over;
    }

    Entry take_finished() noexcept
    {
        Entry entry = entries_.front();
        entries_.pop_front();
        --sealed_;
        ++taken_;
        if (entry.done == nullptr) {
            fail(Ticket::posted, entry.status);
        } else if (entry.kind == Kind::flush) {
            entry.status = take_unreported();
        }
        return entry;
    }

    [[nodiscard]] bool has_unreported() const noexcept { return unreported_ != UCS_OK; }
    ucs_status_t take_unreported() noexcept { return std::exchange(unreported_, UCS_OK); }

private:
    [[nodiscard]] std::size_t index_of(Ticket ticket) const noexcept
    {
        return static_cast<std::uint64_t>(ticket) - taken_ - 1;
    }

    std::deque<Entry> entries_;
    std::uint64_t taken_ = 0;
    std::size_t sealed_ = 0;
    ucs_status_t unreported_ = UCS_OK;
};

}  // namespace zipc::host
