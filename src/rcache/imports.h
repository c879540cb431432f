#pragma once

#include "rcache/cache.h"
#include "window/remote_window.h"

namespace zipc {

// What a mapping of either kind of memory stands for: one allocation of one owner.
class MappedAllocation {
public:
    MappedAllocation(const RemoteWindow& window, Range range, SlotIndex slot) noexcept
        : range_(range), owner_(window.owner()), name_{slot, window.backing().window}
    {
    }

    [[nodiscard]] Range range() const noexcept { return range_; }
    [[nodiscard]] std::size_t size() const noexcept { return range_.length; }
    [[nodiscard]] bool is_outdated() const noexcept { return !owner_->still_offers(name_); }

private:
    Range range_;
    std::shared_ptr<Peer> owner_;
    WindowName name_;
};

// The initiator's side: peers' allocations, mapped for as long as their owners offer them. A Region
// is a MappedAllocation.
template <typename Key, typename Region>
class Imports {
public:
    using Cache = MappingCache<Key, Region, typename Key::Hash>;
    using Lease = typename Cache::Lease;

    Imports(LocalProcess& process, CacheLimits limits)
        : cache_(limits), revocations_(process.on_revocation([this] { drop_outdated(); }))
    {
    }

    [[nodiscard]] Cache& cache() noexcept { return cache_; }

    // Leases the mapping of the allocation that backs the window; on a miss, open() makes it.
    template <typename Open>
    Result<Lease> map(const Key& key, const RemoteWindow& window, const Open& open)
    {
        auto lease = cache_.acquire(key, [&] {
            // Dead entries go first, so that they cannot push live ones out.
            if (--misses_until_search_ <= 0) {
                drop_outdated();
            }
            return open();
        });
        if (!lease) {
            return lease;
        }
        // The revocation may have been noticed just before the entry went in.
        if ((*lease)->is_outdated()) {
            drop_outdated();
            return freed_memory();
        }
        if (!(*lease)->range().contains(window.key().range)) {
            return failure(UCS_ERR_INVALID_PARAM, "pid %d listed a window outside its allocation",
                           window.owner()->rpc().pid());
        }
        return lease;
    }

    void drop_outdated()
    {
        constexpr std::size_t entries_searched_per_miss = 16;
        const std::size_t left = cache_.invalidate_if(
            [](const Key&, const Region& region) { return region.is_outdated(); });
        misses_until_search_ = static_cast<long>(left / entries_searched_per_miss);
    }

private:
    Cache cache_;
    std::atomic<long> misses_until_search_{0};
    Subscription revocations_;
};

}  // namespace zipc
