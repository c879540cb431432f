#pragma once

#include "copy/pieces.h"
#include "uct/domain_thunks.h"
#include "uct/io_vector.h"

namespace zipc::uct {

enum class FlushKind { complete, cancel };

// For an operation whose call may not fail.
template <typename Endpoint>
ucs_status_t fail_from_progress(Endpoint& endpoint, uct_completion_t& done, ucs_status_t status)
{
    uct_completion_update_status(&done, status);
    return endpoint.complete_from_progress(done);
}

// Turns UCX's operations into calls on an Endpoint. A transport binds the groups that it offers.
template <typename Endpoint>
class EndpointThunks {
    using RemoteKey = typename Endpoint::RemoteKey;

public:
    static void bind_ordering(uct_iface_ops_t& ops) noexcept
    {
        ops.ep_pending_add = pending_add;
        ops.ep_pending_purge = pending_purge;
        ops.ep_flush = flush;
        ops.ep_fence = fence;
        ops.ep_check = check;
    }

    static void bind_zero_copy(uct_iface_ops_t& ops) noexcept
    {
        ops.ep_put_zcopy = put_zcopy;
        ops.ep_get_zcopy = get_zcopy;
    }

    static void bind_short_and_buffered(uct_iface_ops_t& ops) noexcept
    {
        ops.ep_put_short = put_short;
        ops.ep_get_short = get_short;
        ops.ep_put_bcopy = put_bcopy;
        ops.ep_get_bcopy = get_bcopy;
    }

    static void bind_atomics(uct_iface_ops_t& ops) noexcept
    {
        ops.ep_atomic32_post = atomic_post<std::uint32_t>;
        ops.ep_atomic64_post = atomic_post<std::uint64_t>;
        ops.ep_atomic32_fetch = atomic_fetch<std::uint32_t>;
        ops.ep_atomic64_fetch = atomic_fetch<std::uint64_t>;
        ops.ep_atomic_cswap32 = compare_and_swap<std::uint32_t>;
        ops.ep_atomic_cswap64 = compare_and_swap<std::uint64_t>;
    }

    static void bind_messages(uct_iface_ops_t& ops) noexcept
    {
        ops.ep_am_short = am_short;
        ops.ep_am_short_iov = am_short_iov;
        ops.ep_am_bcopy = am_bcopy;
        ops.ep_am_zcopy = am_zcopy;
    }

    // Each element repeats on both sides with the same stride.
    template <Direction Way>
    static ucs_status_t sgl_zcopy(uct_ep_h ep, void* const* buffers, const std::size_t* lengths,
                                  const uct_mem_h* memhs, const std::uint64_t* remotes,
                                  const uct_rkey_t* rkeys, const std::size_t* counts,
                                  const std::size_t* strides, std::size_t count,
                                  uct_completion_t* done) noexcept
    {
        const auto for_each_piece = [&](const auto& visit) {
            for (std::size_t index = 0; index < count; ++index) {
                const std::size_t repeats = counts == nullptr ? 1 : counts[index];
                const std::size_t stride = strides == nullptr ? lengths[index] : strides[index];
                for (std::size_t block = 0; block < repeats && lengths[index] != 0; ++block) {
                    const Bytes local{static_cast<std::byte*>(buffers[index]) + block * stride,
                                      lengths[index]};
                    const ucs_status_t status =
                        visit(local, memhs == nullptr ? nullptr : memhs[index],
                              target(remotes[index] + block * stride, rkeys[index]));
                    if (status != UCS_OK) {
                        return status;
                    }
                }
            }
            return UCS_OK;
        };
        return operate(ep, [&] { return self(ep).transfer_scattered(Way, for_each_piece, done); });
    }

private:
    // Those for small operations are flattened, to avoid calls and register spills.

    static Endpoint& self(uct_ep_h handle) noexcept { return *static_cast<Endpoint*>(handle); }

    template <typename Body>
    static auto operate(uct_ep_h ep, const Body& body) noexcept
    {
        return unless_inherited(*static_cast<IfaceBase*>(ep->iface), body);
    }

    template <typename Body>
    static ucs_status_t operate_get(uct_ep_h ep, uct_completion_t* done, const Body& body) noexcept
    {
        return operate(ep, [&] {
            const ucs_status_t status = body();
            if (abi::ucp_cannot_fail_gets && UCS_STATUS_IS_ERR(status) &&
                status != UCS_ERR_NO_RESOURCE && done != nullptr) {
                return fail_from_progress(self(ep), *done, status);
            }
            return status;
        });
    }

    static typename Endpoint::Target target(std::uint64_t remote, uct_rkey_t rkey) noexcept
    {
        auto* key = key_from<RemoteKey>(rkey);
        return {Address{remote}, likely(key != nullptr && !key->inherited()) ? key : nullptr};
    }

    static ConstBytes bytes(const void* data, std::size_t size) noexcept
    {
        return {static_cast<const std::byte*>(data), size};
    }

    static ucs_status_t pending_add(uct_ep_h ep, uct_pending_req_t* request,
                                    unsigned /*flags*/) noexcept
    {
        return self(ep).queue(*request);
    }

    static void pending_purge(uct_ep_h ep, uct_pending_purge_callback_t callback,
                              void* argument) noexcept
    {
        while (uct_pending_req_t* request = self(ep).take_queued()) {
            if (callback != nullptr) {
                callback(request, argument);
            }
        }
    }

    static ucs_status_t flush(uct_ep_h ep, unsigned flags, uct_completion_t* done) noexcept
    {
        if (static_cast<IfaceBase*>(ep->iface)->inherited()) {
            return UCS_OK;
        }
        const bool cancel = (flags & UCT_FLUSH_FLAG_CANCEL) != 0;
        return guarded([&] {
            if (cancel) {
                self(ep).sent_keys.revoke();
            }
            return self(ep).flush(cancel ? FlushKind::cancel : FlushKind::complete, done);
        });
    }

    static ucs_status_t check(uct_ep_h ep, unsigned /*flags*/, uct_completion_t* /*done*/) noexcept
    {
        return operate(ep, [&] {
            self(ep).check_peer();
            return UCS_OK;
        });
    }

    static ucs_status_t fence(uct_ep_h ep, unsigned /*flags*/) noexcept
    {
        return operate(ep, [&] { return self(ep).fence(); });
    }

    [[gnu::flatten]] static ucs_status_t put_zcopy(uct_ep_h ep, const uct_iov_t* iov,
                                                   std::size_t count, std::uint64_t remote,
                                                   uct_rkey_t rkey, uct_completion_t* done) noexcept
    {
        return operate(ep, [&] { return self(ep).put({iov, count}, target(remote, rkey), done); });
    }

    [[gnu::flatten]] static ucs_status_t get_zcopy(uct_ep_h ep, const uct_iov_t* iov,
                                                   std::size_t count, std::uint64_t remote,
                                                   uct_rkey_t rkey, uct_completion_t* done) noexcept
    {
        return operate_get(ep, done, [&] {
            return self(ep).get({iov, count}, target(remote, rkey), done);
        });
    }

    [[gnu::flatten]] static ucs_status_t put_short(uct_ep_h ep, const void* buffer, unsigned length,
                                                   std::uint64_t remote, uct_rkey_t rkey) noexcept
    {
        return operate(ep,
                       [&] { return self(ep).put(bytes(buffer, length), target(remote, rkey)); });
    }

    [[gnu::flatten]] static ucs_status_t get_short(uct_ep_h ep, void* buffer, unsigned length,
                                                   std::uint64_t remote, uct_rkey_t rkey) noexcept
    {
        const Bytes local{static_cast<std::byte*>(buffer), length};
        return operate(ep, [&] { return self(ep).get(local, target(remote, rkey)); });
    }

    static ssize_t put_bcopy(uct_ep_h ep, uct_pack_callback_t pack, void* argument,
                             std::uint64_t remote, uct_rkey_t rkey) noexcept
    {
        return operate(ep, [&] {
            return self(ep).put(Packer{pack, argument}, target(remote, rkey));
        });
    }

    [[gnu::flatten]] static ucs_status_t get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack,
                                                   void* argument, std::size_t length,
                                                   std::uint64_t remote, uct_rkey_t rkey,
                                                   uct_completion_t* done) noexcept
    {
        return operate_get(ep, done, [&] {
            return self(ep).get(Unpacker{unpack, argument}, length, target(remote, rkey), done);
        });
    }

    template <typename Word>
    [[gnu::flatten]] static ucs_status_t atomic_post(uct_ep_h ep, unsigned operation, Word value,
                                                     std::uint64_t remote, uct_rkey_t rkey) noexcept
    {
        return operate(ep, [&] {
            return self(ep).apply({value, 0, operation, sizeof(Word)}, target(remote, rkey),
                                  nullptr, nullptr);
        });
    }

    template <typename Word>
    [[gnu::flatten]] static ucs_status_t atomic_fetch(uct_ep_h ep, unsigned operation, Word value,
                                                      Word* result, std::uint64_t remote,
                                                      uct_rkey_t rkey,
                                                      uct_completion_t* done) noexcept
    {
        return operate(ep, [&] {
            return self(ep).apply({value, 0, operation, sizeof(Word)}, target(remote, rkey),
                                  reinterpret_cast<std::byte*>(result), done);
        });
    }

    template <typename Word>
    [[gnu::flatten]] static ucs_status_t compare_and_swap(uct_ep_h ep, Word expected, Word value,
                                                          std::uint64_t remote, uct_rkey_t rkey,
                                                          Word* result,
                                                          uct_completion_t* done) noexcept
    {
        return operate(ep, [&] {
            return self(ep).apply({value, expected, UCT_ATOMIC_OP_CSWAP, sizeof(Word)},
                                  target(remote, rkey), reinterpret_cast<std::byte*>(result), done);
        });
    }

    [[gnu::flatten]] static ucs_status_t am_short(uct_ep_h ep, std::uint8_t id,
                                                  std::uint64_t header, const void* payload,
                                                  unsigned length) noexcept
    {
        return operate(ep, [&] { return self(ep).send(AmId{id}, header, bytes(payload, length)); });
    }

    static ucs_status_t am_short_iov(uct_ep_h ep, std::uint8_t id, const uct_iov_t* iov,
                                     std::size_t count) noexcept
    {
        return operate(ep, [&] {
            return self(ep).send(AmId{id}, ConstBytes{}, IoVector{iov, count});
        });
    }

    static ssize_t am_bcopy(uct_ep_h ep, std::uint8_t id, uct_pack_callback_t pack, void* argument,
                            unsigned flags) noexcept
    {
        return operate(ep, [&] {
            if (unlikely((flags & UCT_SEND_FLAG_PEER_CHECK) != 0)) {
                self(ep).check_peer();
            }
            const SentKeys::Packing packing(self(ep).sent_keys);
            return self(ep).send(AmId{id}, Packer{pack, argument});
        });
    }

    static ucs_status_t am_zcopy(uct_ep_h ep, std::uint8_t id, const void* header,
                                 unsigned header_length, const uct_iov_t* iov, std::size_t count,
                                 unsigned /*flags*/, uct_completion_t* /*done*/) noexcept
    {
        return operate(ep, [&] {
            return self(ep).send(AmId{id}, bytes(header, header_length), IoVector{iov, count});
        });
    }
};

}  // namespace zipc::uct
