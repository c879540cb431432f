// An endpoint's active messages, where they leave the fast path.

#include "host/endpoint.h"

namespace zipc::host {

ucs_status_t Endpoint::send(uct::AmId id, ConstBytes header, uct::IoVector payload)
{
    const std::size_t length = header.size + std::min(payload.length(), SIZE_MAX / 2);
    if (unlikely(raw(id) >= UCT_AM_ID_MAX || length > MessageRing::max_long)) {
        return refuse_message(id, length, MessageRing::max_long);
    }
    const bool is_short = length <= MessageRing::max_short;
    if (holds_messages() || !(is_short ? am_.has_room_for_short() : am_.has_room_for_long())) {
        return defer_message(id);
    }
    std::byte* space = is_short ? am_.short_space() : am_.long_space();
    copy_small(space, header);
    const bool streams = distance_.should_stream(length);
    const ucs_status_t status =
        payload.for_each_piece([&](Bytes piece, std::size_t offset, uct_mem_h) {
            std::byte* to = space + header.size + offset;
            streams&& piece.size >= tuning::min_streamed_copy
                ? distance_.stream(to, {piece.data, piece.size})
                : copy_small(to, {piece.data, piece.size});
            return UCS_OK;
        });
    publish(id, length);
    return status;
}

// UCP packs a message on its stack if it would be short, and a key in it could then not be tied to
// this endpoint. So keys are long enough to keep every rendezvous request on this path.
constexpr std::size_t least_around_a_key = 50;
static_assert(sizeof(PackedKey) + least_around_a_key > MessageRing::max_short);

ssize_t Endpoint::send(uct::AmId id, uct::Packer pack)
{
    if (unlikely(holds_messages() || !am_.has_room_for_long())) {
        return defer_message(id);
    }
    // The length is known only afterwards, so the last one stands for it.
    const bool streams = distance_.should_stream(last_packed_length_) && distance_.needs_staging;
    std::byte* packed = streams ? iface_.worker_state().staging_area().data : am_.long_space();
    const std::size_t length = last_packed_length_ = pack(packed);
    if (unlikely(raw(id) >= UCT_AM_ID_MAX || length > MessageRing::max_long)) {
        return refuse_message(id, length, MessageRing::max_long);
    }
    if (length <= MessageRing::max_short) {
        std::memcpy(am_.short_space(), packed, length);
    } else if (streams) {
        distance_.stream(am_.long_space(), {packed, length});
    }
    if (sent_keys.take_news_of_key()) {
        rma_.note_key_sent();
    }
    publish(id, length);
    return static_cast<ssize_t>(length);
}

// UCP 1.13 aborts on most errors from a send, so the loss of the receiver is first told to the
// error handler, from progress. Only after that do sends fail.
ucs_status_t Endpoint::defer_message(std::optional<uct::AmId> id) noexcept
{
    last_deferral_ = Deferral::message;
    has_pending_emulation_ = has_pending_emulation_ || (id && iface_.may_emulate_with(*id));
    if (state_ == State::failed) {
        return UCS_ERR_CONNECTION_RESET;
    }
    pending_messages_need_room_ =
        pending_messages_need_room_ || (id && pending_messages_.is_running());
    check_peer();
    return UCS_ERR_NO_RESOURCE;
}

ucs_status_t Endpoint::refuse_message(uct::AmId id, std::size_t length, std::size_t limit)
{
    counters_.add(Counter::refused_operations);
    return connection_.peer().report(
        failure(UCS_ERR_INVALID_PARAM,
                "active message id %llu or length %zu is out of range; "
                "keep ids below %lu and this kind of message within %zu bytes",
                raw(id), length, UCT_AM_ID_MAX, limit));
}

ucs_status_t Endpoint::report_lost_messages()
{
    return connection_.peer().report(
        failure(UCS_ERR_CONNECTION_RESET,
                "pid %d has exited or destroyed its worker with messages unread; "
                "close the endpoint to it",
                connection_.peer().rpc().pid()));
}

}  // namespace zipc::host
