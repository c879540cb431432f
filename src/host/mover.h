#pragma once

#include "copy/small_copy.h"
#include "host/remote_key.h"
#include "uct/io_vector.h"

namespace zipc::host {

// The two directions of a transfer, for the code that serves both.

struct Put {
    using Local = ConstBytes;
    static constexpr Counter mapped_bytes = Counter::mapped_put_bytes;
    static constexpr Counter kernel_bytes = Counter::kernel_put_bytes;

    template <typename Copy>
    static void through_mapping(Local local, std::byte* remote, Copy copy)
    {
        copy(remote, local);
    }
    static int through_kernel(Local local, Address remote, const ProcessMemory& memory) noexcept
    {
        return memory.write(remote, local);
    }
};

struct Get {
    using Local = Bytes;
    static constexpr Counter mapped_bytes = Counter::mapped_get_bytes;
    static constexpr Counter kernel_bytes = Counter::kernel_get_bytes;

    template <typename Copy>
    static void through_mapping(Local local, std::byte* remote, Copy copy)
    {
        copy(local.data, ConstBytes{remote, local.size});
    }
    static int through_kernel(Local local, Address remote, const ProcessMemory& memory) noexcept
    {
        return memory.read(local, remote);
    }
};

// Makes one worker's puts and gets. It checks each against its window and picks the path, and every
// one is complete when the call returns. `peer` is the process that the endpoint leads to.
class Mover {
public:
    static constexpr std::size_t max_buffered = 64 * KiB;

    explicit Mover(Runtime& runtime)
        : visitor_(runtime.imports.cache()),
          max_plain_(runtime.copier.max_plain_length()),
          runtime_(runtime)
    {
    }

    template <typename Direction>
    ucs_status_t move(ProcessId peer, typename Direction::Local local, Target target)
    {
        const auto copy = [local](std::byte* remote) {
            Direction::through_mapping(local, remote, copy_small);
            return local.size;
        };
        if (likely(local.size - 1 < max_plain_) && likely(local.data != nullptr) &&
            likely(if_mapped<Direction>(peer, target, local.size, copy))) {
            return UCS_OK;
        }
        return move_in_general<Direction>(peer, local, target);
    }

    template <typename Direction>
    ucs_status_t move_pieces(ProcessId peer, uct::IoVector pieces, Target target);

    ssize_t put_packed(ProcessId peer, uct::Packer pack, Target target);
    ucs_status_t get_unpacked(ProcessId peer, uct::Unpacker unpack, std::size_t length,
                              Target target);

private:
    using Visit = Imports::Cache::Visit;

    // The fast path: if `length` bytes are allowed and mapped already, calls use(pointer), which
    // returns how many it moved.
    template <typename Direction, typename Use>
    bool if_mapped(ProcessId peer, Target target, std::size_t length, const Use& use)
    {
        RemoteKey* key = target.key;
        if (unlikely(key == nullptr) ||
            unlikely(!key->window().admits(peer, {target.address, length}))) {
            return false;
        }
        const Visit mapping(visitor_, key->hint(), key->window().backing());
        if (unlikely(!mapping)) {
            return false;
        }
        counters_.add(Direction::mapped_bytes, use(mapping->local(target.address)));
        counters_.add(Counter::cache_hits);
        return true;
    }

    template <typename Direction>
    ucs_status_t move_in_general(ProcessId peer, typename Direction::Local local, Target target);
    template <typename Direction>
    ucs_status_t through_mapping(PeerMapping& mapping, typename Direction::Local local,
                                 Address remote);
    template <typename Direction>
    ucs_status_t through_kernel(const Owner& owner, typename Direction::Local local,
                                Address remote);

    ucs_status_t check(ProcessId peer, Target target, std::size_t length);
    ucs_status_t refuse(const Error& error);
    Bytes staging();

    Imports::Cache::Visitor visitor_;
    const std::size_t max_plain_;  // Up to here a copy is one memcpy, and may take page faults.
    Runtime& runtime_;
    std::vector<std::byte> staging_;
    Counters counters_;
};

}  // namespace zipc::host
