#pragma once

#include "base/memory_map.h"
#include "window/table.h"

#include <pthread.h>

#include <shared_mutex>

namespace zipc::host {

// Lets this process touch its own windows on a peer's behalf, and never after they have ended.
class OwnWindows {
    // Not std::shared_mutex, under which holds that overlap could keep a window from ever ending.
    class WriterFirstLock {
    public:
        void lock_shared() noexcept { ::pthread_rwlock_rdlock(&lock_); }
        void unlock_shared() noexcept { unlock(); }
        void lock() noexcept { ::pthread_rwlock_wrlock(&lock_); }
        void unlock() noexcept { ::pthread_rwlock_unlock(&lock_); }

    private:
        pthread_rwlock_t lock_ = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    };

public:
    // While one lives, ending any window waits. A thread has one at a time.
    class Hold {
    public:
        explicit Hold(OwnWindows& windows)
            : table_(windows.table_), map_(windows.map_), lock_(windows.in_use_)
        {
        }

        [[nodiscard]] bool lists(WindowName name) const noexcept
        {
            return table_.find(name) != nullptr;
        }

        // Nothing, unless the window is listed, and it or other shared windows cover the range. The
        // bytes may be unmapped.
        [[nodiscard]] std::optional<Bytes> bytes_in(WindowName window, Range range) const noexcept
        {
            const auto facts = table_.read(window);
            if (!facts || !(likely(facts->range.contains(range)) ||
                            table_.shares({MemoryKind::host, range}))) {
                return std::nullopt;
            }
            return Bytes{reinterpret_cast<std::byte*>(raw(range.base)), range.length};
        }

        [[nodiscard]] const MemoryMap& map() const noexcept { return map_; }

    private:
        const WindowTable& table_;
        const MemoryMap& map_;
        const std::shared_lock<WriterFirstLock> lock_;
    };

    OwnWindows(const WindowTable& table, const MemoryMap& map) noexcept : table_(table), map_(map)
    {
    }

    // Call it after taking a window off the table.
    void wait_for_holds() { const std::lock_guard nobody_inside(in_use_); }

private:
    const WindowTable& table_;
    const MemoryMap& map_;
    WriterFirstLock in_use_;
};

}  // namespace zipc::host
