#pragma once

#include "base/thread.h"
#include "copy/small_copy.h"
#include "host/atomics.h"
#include "host/pinner.h"

namespace zipc::host {

class Team;

constexpr Counter mapped_bytes_of(Direction direction) noexcept
{
    return direction == Direction::put ? Counter::mapped_put_bytes : Counter::mapped_get_bytes;
}

// What the initiator's own core does to one endpoint's peer, on the mapped and the kernel path.
class Mover {
public:
    // How some pieces went. Nothing has been logged or counted yet.
    struct Carried {
        int fault;  // An errno, or `no_path` if the key was no good.
        std::size_t kernel_bytes;

        static constexpr int no_path = -1;
    };

    Mover(Runtime& runtime, Pinner& pinner, const Owner& owner)
        : peer_(owner.id()),
          max_plain_(runtime.copier.max_plain_length()),
          pinner_(pinner),
          runtime_(runtime),
          owner_(owner),
          access_(peer_),
          counters_(owner.name())
    {
    }

    // The fast path: if `length` bytes are allowed and mapped already, calls use(pointer).
    template <typename Use>
    bool if_mapped(Target target, std::size_t length, const Use& use)
    {
        return with_mapping(target, length, [&](const PeerMapping& mapping) {
            use(mapping.local(target.address));
            return true;
        });
    }

    template <Direction direction>
    bool try_fast_copy(Bytes local, Target target)
    {
        return likely(local.size - 1 < max_plain_) && likely(local.data != nullptr) &&
               if_mapped(target, local.size, [this, local](std::byte* remote) {
                   if constexpr (direction == Direction::put) {
                       copy_small(remote, {local.data, local.size});
                   } else {
                       copy_small(local.data, {remote, local.size});
                   }
                   counters_.add(mapped_bytes_of(direction), local.size);
               });
    }

    // The fast path for a copy that is longer than a plain one, but too short for a second core.
    bool try_unshared_copy(Direction direction, Bytes local, Target target);

    bool try_fast_atomic(const Atomic& atomic, Target target, std::byte* result)
    {
        return atomic.is_valid_at(raw(target.address)) &&
               if_mapped(target, atomic.width, [&](std::byte* remote) {
                   atomic.apply(remote, result);
                   counters_.add(Counter::mapped_atomics);
               });
    }

    // These log the cause of a refusal. A check may replace the target's key, by one that lasts
    // until the next operation starts.
    void start_operation() noexcept { access_.start_operation(); }
    ucs_status_t check(Target& target, std::size_t length);
    ucs_status_t check(Target& target, Bytes local);
    ucs_status_t refuse(const Error& error, WindowId window = WindowId::none);

    // The rest is for operations that have passed check().

    // Gives nothing if neither path leads to the window.
    std::optional<ucs_status_t> move(Direction direction, Bytes local, Target target);

    // False unless the window can be mapped.
    bool apply(const Atomic& atomic, Target target, std::byte* result);

    // With a team, the owner may still be at work on a part when this returns.
    Carried carry(Direction direction, Pieces pieces, RunLength run, RemoteKey& key, Team* team);
    void count(Direction direction, std::size_t length, Carried carried) noexcept;

    [[nodiscard]] Pinner& pinner() noexcept { return pinner_; }
    [[nodiscard]] Counters& counters() noexcept { return counters_; }
    [[nodiscard]] Runtime& runtime() noexcept { return runtime_; }

private:
    // True if the bytes are allowed and mapped already, and try_to_use(mapping) is true. The
    // barrier keeps the order of posting on processors that reorder more than x86 does.
    template <typename TryToUse>
    bool with_mapping(Target target, std::size_t length, const TryToUse& try_to_use)
    {
        RemoteKey* key = target.key;
        if (unlikely(key == nullptr) ||
            unlikely(!key->window().admits(peer_, {target.address, length}))) {
            return false;
        }
        const Pinner::Visit mapping = pinner_.visit(*key);
        order_accesses();
        if (unlikely(!mapping) || !try_to_use(*mapping)) {
            return false;
        }
        counters_.add(Counter::cache_hits);
        return true;
    }

    const ProcessId peer_;
    const std::size_t max_plain_;  // Up to here a copy is one memcpy, and may take page faults.
    Pinner& pinner_;
    Runtime& runtime_;
    const Owner& owner_;
    uct::AccessCheck<RemoteKey> access_;
    Counters counters_;
};

}  // namespace zipc::host
