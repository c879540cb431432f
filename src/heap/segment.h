#pragma once

#include "base/shared_heap.h"
#include "heap/free_pages.h"
#include "heap/segment_file.h"

#include <unistd.h>

#include <atomic>

namespace zipc::heap {

inline std::size_t page_size() noexcept
{
#if defined(__x86_64__)
    return 4 * KiB;
#else
    return static_cast<std::size_t>(::getpagesize());
#endif
}

inline std::size_t pages_per_huge_page() noexcept
{
    return huge_page / page_size();
}

// One mapped memfd, and the state of each of its pages. A page is *free*, or *taken*: by a block,
// by a thread that is giving it back to the system, or for good once it has been unmapped. A free
// page is *dirty* if it may be resident, and otherwise reads as zeros.
//
// A *closed* segment hands out no more blocks, and is unmapped as they are freed. That is the end
// of one whose descriptor the program has closed, of those that a forked child inherits, and of all
// when address space runs out.
//
// The heap's lock guards it all, except where a member says otherwise.
class Segment {
public:
    // What take() found in the pages.
    struct Grant {
        Pages pages;
        Pages dirty;  // From the first dirty page to the last.
        std::size_t dirty_count;
        Pages untouched;  // The huge pages that it touches and that were free and clean before.
    };

    Shortage open(std::size_t size) noexcept;
    void close() noexcept { is_closed_ = true; }

    // Only once it is unmapped. The object can then be opened again.
    void destroy() noexcept;

    // These need no lock, but without it they are only a first test.
    [[nodiscard]] bool exists() const noexcept { return range().length != 0; }
    [[nodiscard]] Range range() const noexcept
    {
        return {address_of(start_.load(std::memory_order_relaxed)),
                size_.load(std::memory_order_relaxed)};
    }

    [[nodiscard]] bool is_closed() const noexcept { return is_closed_; }
    [[nodiscard]] bool is_unmapped() const noexcept { return unmapped_count_ == all().count; }
    [[nodiscard]] std::size_t dirty_bytes() const noexcept { return dirty_count_ * page_size(); }
    [[nodiscard]] SegmentFile& file() noexcept { return file_; }

    [[nodiscard]] Pages all() const noexcept { return {0, range().length / page_size()}; }
    [[nodiscard]] Pages pages_under(Range addresses) const noexcept;
    [[nodiscard]] Bytes bytes_of(Pages pages) const noexcept
    {
        return {start_.load(std::memory_order_relaxed) + pages.first * page_size(),
                pages.count * page_size()};
    }

    // Blocks

    [[nodiscard]] std::optional<Pages> find_room(std::size_t count,
                                                 std::size_t alignment) const noexcept;
    [[nodiscard]] bool is_free(Pages pages) const noexcept;
    [[nodiscard]] bool is_dirty(Pages pages) const noexcept
    {
        return dirty_.find(false, pages) == pages.end();
    }
    Grant take(Pages pages) noexcept;

    // A count of 0 says that no block starts there.
    void set_block(Pages pages) noexcept { block_lengths_[pages.first] = pages.count; }
    [[nodiscard]] Pages block_at(std::size_t first) const noexcept
    {
        return {first, block_lengths_[first]};
    }
    [[nodiscard]] Pages block_around(std::size_t page) const noexcept;

    enum class Contents : bool { zeros, dirty };
    void give_back(Pages pages, Contents contents) noexcept;

    // Giving memory back to the system

    [[nodiscard]] bool seems_written(Pages pages) const noexcept;

    // The highest dirty pages that fill whole units. First fit would reuse those last.
    [[nodiscard]] Pages last_dirty(Pages within, std::size_t unit) const noexcept;
    [[nodiscard]] Pages first_free_huge_pages(Pages within) const noexcept;
    void mark_dirty(Pages pages) noexcept;  // Those of them that are free.
    void count_as_unmapped(Pages pages) noexcept { unmapped_count_ += pages.count; }

    // What the program has done to its blocks' mappings

    Bitmap altered;   // It has changed their protection, flags or mapping.
    Bitmap unshared;  // They no longer show the file. These are altered too.
    Bitmap wiped;     // A forked child gets zeros.

    Bitmap deferred;  // Huge pages that were wanted, and that the budget had no room for.

    // Calls visit(pages) for each run that shows the file.
    template <typename Visit>
    void for_each_shared(Pages pages, const Visit& visit) const
    {
        unshared.for_each_run(false, pages, visit);
    }
    template <typename Visit>
    void for_each_taken(Pages pages, const Visit& visit) const
    {
        free_.bits().for_each_run(false, pages, visit);
    }
    void mark_all_private() noexcept;
    void mark_unshared(Pages pages) noexcept
    {
        altered.set(pages);
        unshared.set(pages);
    }

private:
    std::atomic<std::byte*> start_{nullptr};
    std::atomic<std::size_t> size_{0};
    SegmentFile file_;
    bool is_closed_ = false;

    // Private memory, which holds all the tables and takes pages only as they are written.
    Bytes tables_;
    FreePages free_;
    Bitmap dirty_;
    std::uint32_t* block_lengths_ = nullptr;  // In pages, by a block's first.
    std::size_t dirty_count_ = 0;
    std::size_t unmapped_count_ = 0;
};

}  // namespace zipc::heap
