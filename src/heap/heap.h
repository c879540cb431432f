#pragma once

#include "heap/prefault.h"
#include "heap/retention.h"
#include "heap/settings.h"

#include <pthread.h>

#include <mutex>

namespace zipc::heap {

// Hands out whole pages of shared memory. It needs no constructor or destructor to run, since
// malloc is called before and after those.
//
// Network cards pin registered pages, and UCX and Open MPI learn from hooks on the C library's
// madvise and munmap that such a page has gone. So memory goes back to the system through those
// functions, and never while the lock is held.
class Heap {
public:
    struct Request {
        std::size_t size;
        std::size_t alignment = 1;  // A power of two.
        bool is_zeroed = false;
        std::size_t spare = 0;  // Room to grow into, which is not prefaulted.
    };

    static Heap& instance() noexcept { return instance_; }

    // Until then no size is large. With a shortage, each large block is ordinary memory.
    void start(const Settings& settings, Shortage lasting_shortage) noexcept;

    [[nodiscard]] bool is_large(std::size_t size) const noexcept
    {
        return size >= min_size_.load(std::memory_order_relaxed);
    }

    // Null if the block has to be ordinary memory.
    std::byte* allocate(Request request) noexcept;

    // Each gives false or 0, having done nothing, unless the pointer is one of the heap's blocks.
    bool free(std::byte* block) noexcept;
    std::size_t usable_size(const std::byte* block) noexcept;
    bool resize_in_place(std::byte* block, std::size_t size) noexcept;

    // Gives all free memory back to the system. False if there was none.
    bool trim() noexcept;

    // Likewise for address space, when an allocation has failed.
    bool close_segments() noexcept;

    // The program's own calls on its blocks.
    void note_advice(Range range, int advice) noexcept;
    void note_alteration(Range range) noexcept;
    void note_remapping(Range range) noexcept;

    // The first run of pages in the range that shows a segment's file; empty if there is none.
    Range first_shared_in(Range range) noexcept;

    // Moves the block around this address, if it is one of the heap's, to private memory.
    void unshare_block(Address inside) noexcept;

    HeapSegment segment_holding(Range range) noexcept;
    HeapUsage usage() noexcept;

    // The lock is held from the first to either of the others.
    void before_fork() noexcept { mutex_.lock(); }
    [[nodiscard]] bool has_shared_blocks() const noexcept { return usage_.shared_bytes != 0; }
    void after_fork_in_parent() noexcept { mutex_.unlock(); }
    void after_fork_in_child() noexcept;

private:
    // Not std::mutex, which needs the C++ runtime.
    class Mutex {
    public:
        void lock() noexcept { ::pthread_mutex_lock(&mutex_); }
        void unlock() noexcept { ::pthread_mutex_unlock(&mutex_); }

    private:
        pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
    };
    using Lock = std::lock_guard<Mutex>;

    // Releases the held lock for as long as it lives.
    class Unlock {
    public:
        explicit Unlock(Mutex& mutex) noexcept : mutex_(mutex) { mutex_.unlock(); }
        Unlock(const Unlock&) = delete;
        Unlock& operator=(const Unlock&) = delete;
        ~Unlock() { mutex_.lock(); }

    private:
        Mutex& mutex_;
    };

    struct Block {
        Segment* segment = nullptr;
        Pages pages;
    };

    [[nodiscard]] Span<Segment> segments() noexcept { return {segments_.data(), slots_used_}; }
    [[nodiscard]] bool may_overlap(Range range) noexcept;

    // Calls visit(segment, pages) under the lock, for each run in the range that shows a file.
    template <typename Visit>
    void for_each_shared(Range range, const Visit& visit) noexcept
    {
        if (!may_overlap(range)) {
            return;
        }
        const Lock lock(mutex_);
        for (Segment& segment : segments()) {
            segment.for_each_shared(segment.pages_under(range),
                                    [&](Pages pages) { visit(segment, pages); });
        }
    }

    // All below need the lock. Some release it for a while.
    Block block_at(const std::byte* pointer) noexcept;
    Block find_room(std::size_t pages, std::size_t alignment) noexcept;
    Segment* add_segment(Request request) noexcept;
    Bytes plan_prefault(Segment& segment, const Segment::Grant& grant, std::size_t used) noexcept;
    Bytes ask_budget(Segment& segment, Pages wanted, PrefaultBudget::Reason reason) noexcept;
    void prefault_unlocked(Bytes bytes) noexcept;
    void count_shared(const Segment& segment, Pages pages, int sign) noexcept;
    void release(Block block) noexcept;
    void restore_mapping(Block block) noexcept;
    [[nodiscard]] std::size_t dirty_bytes() noexcept;
    void purge_down_to(std::size_t bytes) noexcept;
    bool purge(Segment& segment, Pages pages) noexcept;
    void shrink_closed(Segment& segment, Pages within) noexcept;
    void shrink_newly_closed() noexcept;

    static Heap instance_;

    std::atomic<std::size_t> min_size_{SIZE_MAX};
    std::atomic<std::size_t> slots_used_{0};
    Mutex mutex_;
    std::array<Segment, 128> segments_{};
    bool has_newly_closed_ = false;
    PrefaultBudget prefault_budget_;
    Retention retention_;
    HeapUsage usage_;
    Shortage lasting_shortage_ = nullptr;
    bool has_complained_ = false;
};

}  // namespace zipc::heap
