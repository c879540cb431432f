#pragma once

#include "base/counters.h"
#include "base/result.h"
#include "rcache/barrier.h"

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

namespace zipc {

struct CacheLimits {
    std::size_t entries = 0;
    std::size_t bytes = 0;
};

enum class CacheInvariant { cached_iff_listed, bytes_add_up, passed_are_leased, within_limits };

// Keeps peers' memory mapped, in least-recently-used order. A Region is one mapping: it has a
// size(), and its destructor closes it. Regions open and close outside the cache's lock.
//
// Whenever mutex_ is free:
//  1. An entry is in index_ if and only if it is in lru_, leased or not.
//  2. bytes_ is the sum of those entries' sizes.
//  3. Every entry before next_victim_ is leased: eviction passes a leased entry once, not each
//  time.
//  4. Only leases can hold the cache above its limits.
// An entry that leaves the cache waits in retired_ until no Lease or Visit uses it.
template <typename Key, typename Region, typename Hash = std::hash<Key>>
class MappingCache {
    struct Entry;
    using List = std::list<Entry>;

    struct Entry {
        std::atomic<bool> cached{false};
        Key key{};
        std::optional<Region> region;
        std::size_t leases = 0;
        typename List::iterator position;
        MappingCache* cache = nullptr;
    };

    struct Unpin {
        void operator()(Entry* entry) const noexcept { entry->cache->unpin(*entry); }
    };

public:
    // Where an entry was last seen. It pins nothing, so any number of keys may hold one. It stays
    // safe to follow because entries are reused, never freed, while the cache lives.
    class Hint {
        friend MappingCache;
        std::atomic<Entry*> entry_{nullptr};
    };

    // Keeps a region open and in the cache's care, for as long as needed.
    class [[nodiscard]] Lease {
    public:
        Region& operator*() const noexcept { return *entry_->region; }
        Region* operator->() const noexcept { return &**this; }
        void remember_in(Hint& hint) const noexcept
        {
            hint.entry_.store(entry_.get(), std::memory_order_release);
        }

    private:
        friend MappingCache;
        explicit Lease(Entry& pinned) noexcept : entry_(&pinned) {}

        std::unique_ptr<Entry, Unpin> entry_;
    };

    // One worker's hazard slot, which names the entry that it is visiting.
    class Visitor {
    public:
        explicit Visitor(MappingCache& cache) : cache_(cache)
        {
            const std::lock_guard lock(cache_.mutex_);
            cache_.visitors_.push_back(this);
        }
        Visitor(const Visitor&) = delete;
        Visitor& operator=(const Visitor&) = delete;
        ~Visitor()
        {
            const std::lock_guard lock(cache_.mutex_);
            auto& all = cache_.visitors_;
            all.erase(std::find(all.begin(), all.end(), this));
        }

    private:
        friend MappingCache;
        std::atomic<Entry*> visiting_{nullptr};
        MappingCache& cache_;
    };

    // Keeps a region open for the length of one call, with no lock and no locked instruction.
    // It is false if the hint has gone stale. A Visitor makes one Visit at a time.
    class [[nodiscard]] Visit {
    public:
        Visit(Visitor& visitor, const Hint& hint, const Key& key) noexcept
            : visitor_(visitor), entry_(hint.entry_.load(std::memory_order_acquire))
        {
            if (unlikely(entry_ == nullptr)) {
                return;
            }
            visitor.visiting_.store(entry_, std::memory_order_release);
            visitor.cache_.barrier_.light();
            found_ = likely(entry_->cached.load(std::memory_order_acquire)) &&
                     likely(entry_->key == key);
            if (unlikely(visitor.cache_.crowded_.load(std::memory_order_relaxed)) && found_) {
                visitor.cache_.note_visit(*entry_);
            }
        }
        Visit(const Visit&) = delete;
        Visit& operator=(const Visit&) = delete;
        ~Visit()
        {
            if (unlikely(entry_ == nullptr)) {
                return;
            }
            visitor_.visiting_.store(nullptr, std::memory_order_release);
            visitor_.cache_.barrier_.light();
            if (unlikely(!entry_->cached.load(std::memory_order_relaxed))) {
                visitor_.cache_.close_unused();  // Whoever retired it may have left it to us.
            }
        }

        explicit operator bool() const noexcept { return found_; }
        Region& operator*() const noexcept { return *entry_->region; }
        Region* operator->() const noexcept { return &**this; }

    private:
        Visitor& visitor_;
        Entry* const entry_;
        bool found_ = false;
    };

    explicit MappingCache(CacheLimits limits) : limits_(limits) {}
    MappingCache(const MappingCache&) = delete;
    MappingCache& operator=(const MappingCache&) = delete;
    ~MappingCache()
    {
        counters_.set(Counter::cache_regions, 0);
        counters_.set(Counter::cache_bytes, 0);
    }

    // Leases the key's region. On a miss, `open` gives a Result<Region>; it may use the cache.
    template <typename Open>
    Result<Lease> acquire(const Key& key, const Open& open)
    {
        if (auto lease = find(key)) {
            return std::move(*lease);
        }
        Result<Region> region = open();
        if (!region) {
            return region.error();
        }
        Lease lease = insert(key, *region);
        close_unused();
        return lease;
    }

    // Drops the entries for which outdated(key, region) holds. It is called under the lock. Gives
    // the number of entries left.
    template <typename Outdated>
    std::size_t invalidate_if(const Outdated& outdated)
    {
        std::unique_lock lock(mutex_);
        for (auto next = lru_.begin(); next != lru_.end();) {
            Entry& entry = *next++;
            if (outdated(std::as_const(entry.key), std::as_const(*entry.region))) {
                retire(entry);
                counters_.add(Counter::cache_invalidations);
            }
        }
        const std::size_t left = lru_.size();
        lock.unlock();
        close_unused();
        return left;
    }

    // Whether some region has left the cache, and stays open only for its users.
    [[nodiscard]] bool has_lingering_regions() const
    {
        const std::lock_guard lock(mutex_);
        return !retired_.empty();
    }

    [[nodiscard]] std::vector<Key> keys_oldest_first() const
    {
        const std::lock_guard lock(mutex_);
        std::vector<Key> keys;
        for (const Entry& entry : lru_) {
            keys.push_back(entry.key);
        }
        return keys;
    }

    [[nodiscard]] std::optional<CacheInvariant> first_broken_invariant() const
    {
        const std::lock_guard lock(mutex_);
        std::size_t bytes = 0;
        bool passed = true;
        for (auto entry = lru_.begin(); entry != lru_.end(); ++entry) {
            const auto indexed = index_.find(entry->key);
            if (indexed == index_.end() || indexed->second != &*entry || !entry->cached) {
                return CacheInvariant::cached_iff_listed;
            }
            passed = passed && entry != next_victim_;
            if (entry->leases == 0 && passed) {
                return CacheInvariant::passed_are_leased;
            }
            if (entry->leases == 0 && over_limits()) {
                return CacheInvariant::within_limits;
            }
            bytes += entry->region->size();
        }
        if (lru_.size() != index_.size()) {
            return CacheInvariant::cached_iff_listed;
        }
        return bytes == bytes_ ? std::nullopt : std::optional(CacheInvariant::bytes_add_up);
    }

private:
    std::optional<Lease> find(const Key& key)
    {
        const std::lock_guard lock(mutex_);
        const auto found = index_.find(key);
        if (found == index_.end()) {
            counters_.add(Counter::cache_misses);
            return std::nullopt;
        }
        counters_.add(Counter::cache_hits);
        return pin(*found->second);
    }

    // Takes the region, unless another thread has opened the same key meanwhile.
    Lease insert(const Key& key, Region& region)
    {
        const std::lock_guard lock(mutex_);
        if (spare_.empty()) {
            spare_.emplace_back().cache = this;
            spare_.back().position = spare_.begin();
        }
        const auto [indexed, is_new] = index_.try_emplace(key, &spare_.front());
        Entry& entry = *indexed->second;
        if (is_new) {
            entry.key = key;
            bytes_ += entry.region.emplace(std::move(region)).size();
            lru_.splice(lru_.end(), spare_, entry.position);
            entry.cached.store(true, std::memory_order_release);
            note_occupancy();
        }
        Lease lease = pin(entry);
        evict_to_limits();
        return lease;
    }

    Lease pin(Entry& entry) noexcept
    {
        ++entry.leases;
        make_newest(entry);
        return Lease(entry);
    }

    void unpin(Entry& entry) noexcept
    {
        std::unique_lock lock(mutex_);
        if (--entry.leases == 0 && entry.cached.load(std::memory_order_relaxed)) {
            make_newest(entry);
            evict_to_limits();
        }
        if (!retired_.empty()) {
            lock.unlock();
            close_unused();
        }
    }

    // Order matters only to eviction, so visits keep it only once the cache is half full.
    [[gnu::cold, gnu::noinline]] void note_visit(Entry& entry) noexcept
    {
        if (newest_.load(std::memory_order_relaxed) == &entry) {
            return;
        }
        const std::unique_lock lock(mutex_, std::try_to_lock);
        if (lock && entry.cached.load(std::memory_order_relaxed)) {
            make_newest(entry);
        }
    }

    void note_occupancy() noexcept
    {
        crowded_.store(lru_.size() >= limits_.entries / 2 || bytes_ >= limits_.bytes / 2,
                       std::memory_order_relaxed);
        counters_.set(Counter::cache_regions, lru_.size());
        counters_.set(Counter::cache_bytes, bytes_);
    }

    void make_newest(Entry& entry) noexcept
    {
        step_victim_past(entry);
        lru_.splice(lru_.end(), lru_, entry.position);
        if (next_victim_ == lru_.end()) {
            next_victim_ = entry.position;
        }
        newest_.store(&entry, std::memory_order_relaxed);
    }

    void step_victim_past(const Entry& entry) noexcept
    {
        if (next_victim_ == entry.position) {
            ++next_victim_;
        }
    }

    [[nodiscard]] bool over_limits() const noexcept
    {
        return lru_.size() > limits_.entries || bytes_ > limits_.bytes;
    }

    void evict_to_limits() noexcept
    {
        while (over_limits() && next_victim_ != lru_.end()) {
            Entry& entry = *next_victim_++;
            if (entry.leases == 0) {
                retire(entry);
                counters_.add(Counter::cache_evictions);
            }
        }
    }

    void retire(Entry& entry) noexcept
    {
        entry.cached.store(false, std::memory_order_relaxed);
        index_.erase(entry.key);
        step_victim_past(entry);
        retired_.splice(retired_.end(), lru_, entry.position);
        bytes_ -= entry.region->size();
        note_occupancy();
    }

    // After the barrier, a visitor either shows in its slot or will see that `cached` is false.
    [[gnu::cold, gnu::noinline]] void close_unused() noexcept
    {
        const auto unleased = [](const Entry& entry) { return entry.leases == 0; };
        std::unique_lock lock(mutex_);
        if (std::none_of(retired_.begin(), retired_.end(), unleased) || !barrier_.heavy()) {
            return;
        }
        List closing;
        for (auto next = retired_.begin(); next != retired_.end();) {
            const Entry& entry = *next++;
            if (unleased(entry) && !is_visited(entry)) {
                closing.splice(closing.end(), retired_, entry.position);
            }
        }
        lock.unlock();
        for (Entry& entry : closing) {
            entry.region.reset();
        }
        lock.lock();
        spare_.splice(spare_.end(), closing);
    }

    [[nodiscard]] bool is_visited(const Entry& entry) const noexcept
    {
        return std::any_of(visitors_.begin(), visitors_.end(), [&](const Visitor* visitor) {
            return visitor->visiting_.load(std::memory_order_acquire) == &entry;
        });
    }

    // Read by every visit.
    const AsymmetricBarrier barrier_;
    std::atomic<bool> crowded_{false};
    const CacheLimits limits_;

    alignas(cache_line) mutable std::mutex mutex_;
    std::atomic<const Entry*> newest_{nullptr};
    std::unordered_map<Key, Entry*, Hash> index_;
    List lru_;  // Oldest first.
    List retired_;
    List spare_;
    typename List::iterator next_victim_ = lru_.end();
    std::size_t bytes_ = 0;
    std::vector<const Visitor*> visitors_;
    Counters counters_;
};

}  // namespace zipc
