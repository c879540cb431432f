#pragma once

#include "base/ids.h"

#include <map>
#include <mutex>
#include <tuple>

namespace zipc {

// Finds the ranges that overlap a given one, in logarithmic time. Memory is never allocated or
// freed under its lock, so a search can run in a hook that the allocator itself calls.
//
// Ranges are sorted by size class and then by base. Within a class, one that overlaps cannot start
// further below than the class's largest size.
template <typename Value>
class RangeIndex {
public:
    void insert(Range range, Value value)
    {
        Entries one{{key_of(range, value), range.length}};
        const std::lock_guard lock(mutex_);
        entries_.merge(one);
    }

    void erase(Range range, Value value) noexcept
    {
        typename Entries::node_type freed_after_unlocking;
        const std::lock_guard lock(mutex_);
        freed_after_unlocking = entries_.extract(key_of(range, value));
    }

    template <typename Visit>
    void for_each_overlapping(Range range, const Visit& visit) const noexcept
    {
        const std::lock_guard lock(mutex_);
        for (auto first = entries_.begin(); first != entries_.end();) {
            const unsigned size_class = std::get<unsigned>(first->first);
            const std::uint64_t longest = UINT64_MAX >> (63 - size_class);
            const Address lowest{raw(range.base) -
                                 std::min<std::uint64_t>(raw(range.base), longest)};
            first = entries_.lower_bound({size_class + 1, Address{}, Value{}});
            for (auto entry = entries_.lower_bound({size_class, lowest, Value{}});
                 entry != first && std::get<Address>(entry->first) < range.end(); ++entry) {
                if (range.overlaps({std::get<Address>(entry->first), entry->second})) {
                    visit(std::get<Value>(entry->first));
                }
            }
        }
    }

private:
    using Key = std::tuple<unsigned, Address, Value>;
    using Entries = std::map<Key, std::size_t>;

    static Key key_of(Range range, Value value) noexcept
    {
        return {63 - __builtin_clzll(range.length | 1U), range.base, value};
    }

    mutable std::mutex mutex_;
    Entries entries_;
};

}  // namespace zipc
