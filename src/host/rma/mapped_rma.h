#pragma once

#include "base/log.h"
#include "base/thread.h"
#include "copy/copier.h"
#include "copy/small_copy.h"
#include "host/common/atomics.h"
#include "host/common/tuning.h"
#include "host/mem/mapping_lookup.h"

namespace zipc::host {

constexpr Counter mapped_bytes_of(Direction direction) noexcept
{
    return direction == Direction::put ? Counter::mapped_put_bytes : Counter::mapped_get_bytes;
}

// The fast path: a small operation on an allocation that is mapped already, while nothing is
// queued. Each call gives false, having done nothing, if the operation has to go through the send
// queue.
class MappedRma {
public:
    MappedRma(ProcessId peer, const Copier& copier, MappingLookup& mappings,
              Counters& counters) noexcept
        : peer_(peer),
          max_length_(copier.max_plain_length()),
          mappings_(mappings),
          counters_(counters),
          copier_(copier)
    {
    }

    // Calls use(pointer) if `length` bytes are allowed.
    template <typename Use>
    bool try_access(Target target, std::size_t length, const Use& use)
    {
        return try_with_mapping(target, length, [&](const PeerMapping& mapping) {
            use(mapping.local(target.address));
            return true;
        });
    }

    template <Direction direction>
    bool try_copy(Bytes local, Target target)
    {
        // The subtraction wraps, and so leaves out a length of 0.
        return likely(local.size - 1 < max_length_) && likely(local.data != nullptr) &&
               try_access(target, local.size, [this, local](std::byte* remote) {
                   if constexpr (direction == Direction::put) {
                       copy_small(remote, {local.data, local.size});
                   } else {
                       copy_small(local.data, {remote, local.size});
                   }
                   counters_.add(mapped_bytes_of(direction), local.size);
               });
    }

    // For what is too long for try_copy(), and too short for a second core.
    [[gnu::noinline]] bool try_medium_copy(Direction direction, Bytes local, Target target)
    {
        const auto copy = [&](PeerMapping& mapping) {
            if (!mapping.prepare({target.address, local.size})) {
                return false;
            }
            std::byte* remote = mapping.local(target.address);
            const bool puts = direction == Direction::put;
            copier_.loop_for(local.size)(puts ? remote : local.data,
                                         {puts ? local.data : remote, local.size});
            counters_.add(mapped_bytes_of(direction), local.size);
            return true;
        };
        return local.size > max_length_ && local.size < tuning::min_shared_copy &&
               !copier_.may_split(local.size) && local.data != nullptr &&
               try_with_mapping(target, local.size, copy);
    }

    bool try_atomic(const Atomic& atomic, Target target, std::byte* result)
    {
        return atomic.is_valid_at(raw(target.address)) &&
               try_access(target, atomic.width, [&](std::byte* remote) {
                   atomic.apply(remote, result);
                   counters_.add(Counter::mapped_atomics);
               });
    }

private:
    // The barrier keeps the order of posting on processors that reorder more than x86 does.
    template <typename TryToUse>
    bool try_with_mapping(Target target, std::size_t length, const TryToUse& try_to_use)
    {
        RemoteKey* key = target.key;
        if (unlikely(key == nullptr) ||
            unlikely(!key->window().admits(peer_, {target.address, length}))) {
            return false;
        }
        const MappingLookup::Visit mapping = mappings_.visit(*key);
        order_accesses();
        if (unlikely(!mapping) || unlikely(!try_to_use(*mapping))) {
            return false;
        }
        counters_.add(Counter::cache_hits);
        return true;
    }

    const ProcessId peer_;
    const std::size_t max_length_;  // Up to here a copy is one memcpy, and may take page faults.
    MappingLookup& mappings_;
    Counters& counters_;
    const Copier& copier_;
};

}  // namespace zipc::host
