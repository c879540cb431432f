#pragma once

#include "host/iface.h"
#include "host/outbox.h"
#include "uct/backlog.h"
#include "uct/endpoint_thunks.h"

namespace zipc::host {

// A connection to one interface of a peer. Only a full ring or a fence holds operations up.
class Endpoint : public uct::EndpointBase {
public:
    using RemoteKey = host::RemoteKey;
    using Target = host::Target;

    static Result<std::unique_ptr<Endpoint>> connect(Iface& iface, const IfaceAddress& peer);

    ucs_status_t put(ConstBytes local, Target target)
    {
        return held_by_fence() ? UCS_ERR_NO_RESOURCE
                               : iface_.mover().move<Put>(peer(), local, target);
    }
    ucs_status_t get(Bytes local, Target target)
    {
        return held_by_fence() ? UCS_ERR_NO_RESOURCE
                               : iface_.mover().move<Get>(peer(), local, target);
    }
    ucs_status_t put(uct::IoVector local, Target target, uct_completion_t* /*done*/)
    {
        return held_by_fence() ? UCS_ERR_NO_RESOURCE : move<Put>(local, target);
    }
    ucs_status_t get(uct::IoVector local, Target target, uct_completion_t* /*done*/)
    {
        return held_by_fence() ? UCS_ERR_NO_RESOURCE : move<Get>(local, target);
    }
    ssize_t put(uct::Packer pack, Target target)
    {
        return held_by_fence() ? ssize_t{UCS_ERR_NO_RESOURCE}
                               : iface_.mover().put_packed(peer(), pack, target);
    }
    ucs_status_t get(uct::Unpacker unpack, std::size_t length, Target target)
    {
        return held_by_fence() ? UCS_ERR_NO_RESOURCE
                               : iface_.mover().get_unpacked(peer(), unpack, length, target);
    }

    ucs_status_t send(uct::AmId id, std::uint64_t header, ConstBytes payload)
    {
        const std::size_t length = sizeof(header) + payload.size;
        if (unlikely(raw(id) >= UCT_AM_ID_MAX || length > RingLayout::max_short)) {
            return refuse_message(id, length, RingLayout::max_short);
        }
        if (unlikely(backlog_.blocks_new_work() || !outbox_.writer().has_room_for_short())) {
            return out_of_room();
        }
        std::byte* space = outbox_.writer().short_space();
        std::memcpy(space, &header, sizeof(header));
        copy_small(space + sizeof(header), payload);
        publish(id, length);
        return UCS_OK;
    }
    ucs_status_t send(uct::AmId id, ConstBytes header, uct::IoVector payload);
    ssize_t send(uct::AmId id, uct::Packer pack);

    ucs_status_t flush(uct::FlushKind kind, uct_completion_t* done);
    ucs_status_t fence() noexcept
    {
        fence_messages();
        return Iface::flush(nullptr);
    }

    // Holds later puts and gets back until the messages so far have been handled: UCP sends the
    // atomics that it emulates as messages.
    void fence_messages() noexcept;

    ucs_status_t queue(uct_pending_req_t& request) noexcept
    {
        return backlog_.add(request, is_ready());
    }
    uct_pending_req_t* take_queued() noexcept { return backlog_.take(); }

    // Has progress run the error handler if the receiver has gone.
    void check_peer() noexcept;

    // Runs queued requests while there is room, or reports that there never will be.
    unsigned resume();

private:
    Endpoint(Iface& iface, const IfaceAddress& peer, std::shared_ptr<Owner> owner, Outbox outbox)
        : EndpointBase(peer),
          iface_(iface),
          outbox_(std::move(outbox)),
          owner_(std::move(owner)),
          backlog_(iface.waiting(), *this)
    {
    }

    template <typename Direction>
    ucs_status_t move(uct::IoVector local, Target target)
    {
        if (likely(local.is_one_piece())) {
            const Bytes piece = local.first_piece();
            return iface_.mover().move<Direction>(peer(), {piece.data, piece.size}, target);
        }
        return iface_.mover().move_pieces<Direction>(peer(), local, target);
    }

    [[nodiscard]] bool held_by_fence() noexcept
    {
        return unlikely(fence_.has_value()) && !pass_fence();
    }
    [[gnu::cold]] bool pass_fence() noexcept;
    [[nodiscard]] bool is_ready() noexcept;

    void publish(uct::AmId id, std::size_t length) noexcept
    {
        outbox_.publish(id, length);
        iface_.counters().add(Counter::am_bytes, length);
    }

    [[nodiscard]] bool receiver_is_gone() const noexcept
    {
        return outbox_.receiver_closed() || !owner_->is_alive();
    }
    [[gnu::noinline]] ucs_status_t out_of_room() noexcept;
    [[gnu::cold]] ucs_status_t refuse_message(uct::AmId id, std::size_t length, std::size_t limit);
    [[gnu::cold]] ucs_status_t report_lost_messages();

    Iface& iface_;
    Outbox outbox_;
    std::optional<std::uint32_t> fence_;  // How many messages must have been handled.
    bool failure_due_ = false;
    bool failed_ = false;  // The error handler has run.
    bool loss_reported_ = false;
    const std::shared_ptr<Owner> owner_;
    uct::Backlog<Endpoint> backlog_;
};

}  // namespace zipc::host
