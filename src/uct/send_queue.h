#pragma once

#include "base/check.h"
#include "uct/objects.h"

#include <vector>

namespace zipc::uct {

// A position in a send queue. It counts up and never wraps. An operation that ended with its call
// has none, and the next flush reports its failure.
enum class WorkIndex : std::uint64_t { none = UINT64_MAX };

constexpr WorkIndex operator+(WorkIndex index, std::size_t count) noexcept
{
    return WorkIndex{raw(index) + count};
}
constexpr WorkIndex& operator++(WorkIndex& index) noexcept
{
    return index = index + 1;
}

enum class WorkKind : std::uint8_t {
    piece,      // Of the operation that the next entry continues.
    operation,  // A whole one, or its last piece.
    flush
};

// An endpoint's work requests, in the order of posting. Both transports use it.
//
//   completed           issued              posted
//       | under way, or   | waiting for a batch |
//       | ended and not   | or for the target   |
//       | yet reported    |                     |
//
// Between calls:
//  1. completed <= issued <= posted.
//  2. Only entries of kind `operation` or `flush` have a completion, which runs exactly once: when
//     `completed` passes them.
//  3. The newest entry is no `piece`, so a piece always has an entry to pass its failure to.
template <typename Work>
class SendQueue {
public:
    struct Entry : Work {
        uct_completion_t* done;
        ucs_status_t status;
        WorkKind kind;
    };

    [[nodiscard]] WorkIndex posted() const noexcept { return posted_; }
    [[nodiscard]] WorkIndex issued() const noexcept { return issued_; }
    [[nodiscard]] WorkIndex completed() const noexcept { return completed_; }
    [[nodiscard]] bool empty() const noexcept { return completed_ == posted_; }
    [[nodiscard]] std::size_t size() const noexcept { return raw(posted_) - raw(completed_); }
    [[nodiscard]] std::size_t unissued() const noexcept { return raw(posted_) - raw(issued_); }

    // A reference lasts until the next reserve() or post().
    Entry& operator[](WorkIndex index) noexcept
    {
        ZIPC_ASSERT(completed_ <= index && index < posted_);
        return entries_[raw(index) & mask_];
    }
    const Entry& operator[](WorkIndex index) const noexcept
    {
        ZIPC_ASSERT(completed_ <= index && index < posted_);
        return entries_[raw(index) & mask_];
    }
    Entry& newest() noexcept { return (*this)[WorkIndex{raw(posted_) - 1}]; }

    // After this, that many calls of post() cannot throw.
    void reserve(std::size_t count)
    {
        if (unlikely(entries_.empty() || size() + count > mask_ + 1)) {
            grow(size() + count);
        }
    }

    // The caller fills in the Work.
    Entry& post(WorkKind kind, uct_completion_t* done = nullptr)
    {
        reserve(1);
        ++posted_;
        Entry& entry = newest();
        entry.done = done;
        entry.status = UCS_OK;
        entry.kind = kind;
        return entry;
    }

    void issue(std::size_t count) noexcept
    {
        ZIPC_ASSERT(count <= unissued());
        issued_ = issued_ + count;
    }

    void retry_from(WorkIndex index) noexcept
    {
        ZIPC_ASSERT(completed_ <= index && index <= issued_);
        issued_ = index;
    }

    // Takes back the newest operation, which ends with its call after all, and gives its status.
    ucs_status_t retract(WorkIndex first) noexcept
    {
        ucs_status_t status = UCS_OK;
        for (WorkIndex index = first; index != posted_; ++index) {
            keep_first(status, (*this)[index].status);
            clear((*this)[index]);
        }
        posted_ = first;
        issued_ = std::min(issued_, first);
        return status;
    }

    void fail(WorkIndex index, ucs_status_t status) noexcept
    {
        keep_first(index == WorkIndex::none ? unreported_ : (*this)[index].status, status);
    }
    [[nodiscard]] bool has_failed(WorkIndex index) const noexcept
    {
        return index != WorkIndex::none && (*this)[index].status != UCS_OK;
    }

    // Removes the oldest entry and runs its completion, which may destroy the queue.
    void complete_oldest()
    {
        ZIPC_ASSERT(completed_ < issued_);
        Entry& oldest = (*this)[completed_];
        uct_completion_t* done = oldest.done;
        ucs_status_t status = oldest.status;
        const WorkKind kind = oldest.kind;
        clear(oldest);
        ++completed_;
        if (unlikely(mask_ >= max_kept) && empty()) {
            entries_ = std::vector<Entry>();
            mask_ = 0;
        }
        if (done == nullptr) {
            fail(kind == WorkKind::piece ? completed_ : WorkIndex::none, status);
            return;
        }
        if (kind == WorkKind::flush) {
            keep_first(status, take_unreported());
        }
        complete(*done, status);
    }

    // The first failure, since the last flush, of an operation that had no completion.
    [[nodiscard]] bool has_unreported() const noexcept { return unreported_ != UCS_OK; }
    ucs_status_t take_unreported() noexcept { return std::exchange(unreported_, UCS_OK); }

    // It takes time in proportion to the size, so only assertions and tests call it.
    [[nodiscard]] bool holds_invariant() const noexcept
    {
        bool holds = completed_ <= issued_ && issued_ <= posted_ && size() <= entries_.size();
        for (WorkIndex index = completed_; holds && index != posted_; ++index) {
            const Entry& entry = (*this)[index];
            holds =
                entry.kind != WorkKind::piece || (entry.done == nullptr && index + 1 != posted_);
        }
        return holds;
    }

private:
    static constexpr std::size_t max_kept = 4096;  // Entries whose memory an empty queue keeps.

    static void keep_first(ucs_status_t& first, ucs_status_t status) noexcept
    {
        first = first == UCS_OK ? status : first;
    }

    static void clear([[maybe_unused]] Work& work) noexcept
    {
        if constexpr (!std::is_trivially_destructible_v<Work>) {
            work = {};
        }
    }

    [[gnu::noinline]] void grow(std::size_t wanted)
    {
        std::size_t capacity = 4;
        while (capacity < wanted) {
            capacity *= 2;
        }
        std::vector<Entry> larger(capacity);
        for (WorkIndex index = completed_; index != posted_; ++index) {
            larger[raw(index) & (capacity - 1)] = std::move((*this)[index]);
        }
        entries_ = std::move(larger);
        mask_ = capacity - 1;
    }

    std::vector<Entry> entries_;  // A ring, whose size is a power of two.
    std::size_t mask_ = 0;
    WorkIndex completed_{};
    WorkIndex issued_{};
    WorkIndex posted_{};
    ucs_status_t unreported_ = UCS_OK;
};

}  // namespace zipc::uct
