#include "host/mover.h"

#include "base/log.h"

namespace zipc::host {

template <typename Direction>
ucs_status_t Mover::move_in_general(ProcessId peer, typename Direction::Local local, Target target)
{
    if (local.size == 0) {
        return UCS_OK;
    }
    if (local.data == nullptr) {
        return refuse(failure(UCS_ERR_INVALID_PARAM,
                              "a transfer of %zu bytes has a null local buffer; pass a valid one",
                              local.size));
    }
    if (const ucs_status_t status = check(peer, target, local.size); status != UCS_OK) {
        return status;
    }
    const RemoteWindow& window = target.key->window();
    Owner& owner = *window.owner();
    if (!window.has_backing()) {
        return through_kernel<Direction>(owner, local, target.address);
    }
    if (const Visit mapping{visitor_, target.key->hint(), window.backing()}) {
        counters_.add(Counter::cache_hits);
        return through_mapping<Direction>(*mapping, local, target.address);
    }
    if (owner.memory() && owner.link().is_stalled()) {
        return through_kernel<Direction>(owner, local, target.address);
    }

    // The owner may be stopped. That is not worth a long wait if the kernel path can serve.
    const Link::Timeout timeout = runtime_.node->timeout();
    const auto lease = runtime_.map(window, owner.memory() ? timeout / 10 : timeout);
    if (lease) {
        lease->remember_in(target.key->hint());
        return through_mapping<Direction>(**lease, local, target.address);
    }
    if (const ucs_status_t status = check(peer, target, local.size); status != UCS_OK) {
        return status;
    }
    if (!owner.memory()) {
        return refuse(lease.error());
    }
    if (lease.error().status != UCS_ERR_TIMED_OUT && owner.take_turn_to_warn(MemoryKind::host)) {
        log(UCS_LOG_LEVEL_WARN, "taking the slower kernel path: " + lease.error().text);
    }
    return through_kernel<Direction>(owner, local, target.address);
}

template <typename Direction>
ucs_status_t Mover::through_mapping(PeerMapping& mapping, typename Direction::Local local,
                                    Address remote)
{
    const CopyFunction loop = runtime_.copier.loop_for(local.size);
    const bool populate = local.size > max_plain_;
    runtime_.copier.in_parts(local.size, [&](Part part) {
        if (populate) {
            mapping.populate({remote + part.offset, part.length});
        }
        Direction::through_mapping(local.slice(part.offset, part.length),
                                   mapping.local(remote + part.offset), loop);
    });
    counters_.add(Direction::mapped_bytes, local.size);
    return UCS_OK;
}

template <typename Direction>
ucs_status_t Mover::through_kernel(const Owner& owner, typename Direction::Local local,
                                   Address remote)
{
    if (!owner.memory()) {
        return refuse(owner.memory().error());
    }
    const ProcessMemory& memory = *owner.memory();
    std::atomic<int> fault{0};
    runtime_.copier.in_parts(local.size, [&](Part part) {
        // A dead owner's pid may be given to another process.
        const int code = owner.is_alive()
                             ? Direction::through_kernel(local.slice(part.offset, part.length),
                                                         remote + part.offset, memory)
                             : ESRCH;
        if (code != 0) {
            fault = code;
        }
    });
    if (fault != 0) {
        return refuse(memory.explain(fault, {remote, local.size}));
    }
    counters_.add(Direction::kernel_bytes, local.size);
    return UCS_OK;
}

template <typename Direction>
ucs_status_t Mover::move_pieces(ProcessId peer, uct::IoVector pieces, Target target)
{
    // The whole range is checked first, so that a refused transfer moves nothing.
    if (const ucs_status_t status = check(peer, target, pieces.length()); status != UCS_OK) {
        return status;
    }
    return pieces.for_each_piece([&](Bytes piece, std::size_t offset, uct_mem_h) {
        return move<Direction>(peer, {piece.data, piece.size},
                               {target.address + offset, target.key});
    });
}

ssize_t Mover::put_packed(ProcessId peer, uct::Packer pack, Target target)
{
    // The length is known only afterwards, so packing in place needs room for the longest.
    std::size_t length = 0;
    if (if_mapped<Put>(peer, target, max_buffered,
                       [&](std::byte* to) { return length = pack(to); })) {
        return static_cast<ssize_t>(length);
    }
    const Bytes buffer = staging();
    length = pack(buffer.data);
    const ucs_status_t status = move<Put>(peer, {buffer.data, length}, target);
    return status == UCS_OK ? static_cast<ssize_t>(length) : ssize_t{status};
}

ucs_status_t Mover::get_unpacked(ProcessId peer, uct::Unpacker unpack, std::size_t length,
                                 Target target)
{
    if (length > max_buffered) {
        return refuse(failure(UCS_ERR_INVALID_PARAM,
                              "a buffered get of %zu bytes exceeds the limit of %zu; use zcopy",
                              length, max_buffered));
    }
    const auto in_place = [&](const std::byte* from) {
        unpack({from, length});
        return length;
    };
    if (likely(if_mapped<Get>(peer, target, length, in_place))) {
        return UCS_OK;
    }
    const Bytes buffer = staging().slice(0, length);
    const ucs_status_t status = move<Get>(peer, buffer, target);
    if (status == UCS_OK) {
        unpack({buffer.data, length});
    }
    return status;
}

ucs_status_t Mover::check(ProcessId peer, Target target, std::size_t length)
{
    if (length == 0) {
        return UCS_OK;
    }
    if (target.key == nullptr) {
        return refuse(missing_key(length));
    }
    const Range access{target.address, length};
    const RemoteWindow& window = target.key->window();
    return window.admits(peer, access) ? UCS_OK : refuse(window.refusal(peer, access));
}

ucs_status_t Mover::refuse(const Error& error)
{
    counters_.add(Counter::refused_operations);
    return report(error);
}

Bytes Mover::staging()
{
    staging_.resize(max_buffered);
    return {staging_.data(), staging_.size()};
}

template ucs_status_t Mover::move_in_general<Put>(ProcessId, Put::Local, Target);
template ucs_status_t Mover::move_in_general<Get>(ProcessId, Get::Local, Target);
template ucs_status_t Mover::move_pieces<Put>(ProcessId, uct::IoVector, Target);
template ucs_status_t Mover::move_pieces<Get>(ProcessId, uct::IoVector, Target);

}  // namespace zipc::host
