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
    [[gnu::always_inline]] static void through_mapping(Local local, std::byte* remote, Copy copy)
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
    [[gnu::always_inline]] static void through_mapping(Local local, std::byte* remote, Copy copy)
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

    Mover(Runtime& runtime, Counters& counters)
        : visitor_(runtime.imports.cache()),
          counters_(counters),
          max_plain_(std::min(32 * KiB, runtime.copier.max_plain_length())),
          runtime_(runtime)
    {
    }

    template <typename Direction>
    [[gnu::always_inline]] ucs_status_t move(ProcessId peer, typename Direction::Local local,
                                             Target target)
    {
        RemoteKey* key = target.key;
        if (likely(local.size - 1 < max_plain_ && local.data != nullptr && key != nullptr &&
                   key->window().admits(peer, {target.address, local.size}))) {
            const Visit mapping(visitor_, key->hint(), key->window().backing());
            if (likely(static_cast<bool>(mapping))) {
                counters_.add(Counter::cache_hits);
                counters_.add(Direction::mapped_bytes, local.size);
                Direction::through_mapping(local, mapping->local(target.address), copy_small);
                return UCS_OK;
            }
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
    Counters& counters_;
    const std::size_t max_plain_;  // Up to here a copy is one memcpy, and may take page faults.
    Runtime& runtime_;
    std::vector<std::byte> staging_;
};

}  // namespace zipc::host
