#include "host/endpoint.h"

namespace zipc::host {

Result<std::unique_ptr<Endpoint>> Endpoint::connect(Iface& iface, const IfaceAddress& peer)
{
    auto owner = iface.node().owner(peer.process);
    if (!owner) {
        return owner.error();
    }
    auto outbox = Outbox::open(**owner, peer.iface, iface.node().timeout());
    if (!outbox) {
        return outbox.error();
    }
    return std::unique_ptr<Endpoint>(
        new Endpoint(iface, peer, std::move(*owner), std::move(*outbox)));
}

ucs_status_t Endpoint::send(uct::AmId id, ConstBytes header, uct::IoVector payload)
{
    const std::size_t length = header.size + std::min(payload.length(), SIZE_MAX / 2);
    if (unlikely(raw(id) >= UCT_AM_ID_MAX || length > RingLayout::max_long)) {
        return refuse_message(id, length, RingLayout::max_long);
    }
    RingWriter& writer = outbox_.writer();
    const bool is_short = length <= RingLayout::max_short;
    if (backlog_.blocks_new_work() ||
        !(is_short ? writer.has_room_for_short() : writer.has_room_for_long())) {
        return out_of_room();
    }
    std::byte* space = is_short ? writer.short_space() : writer.long_space();
    copy_small(space, header);
    const ucs_status_t status =
        payload.for_each_piece([&](Bytes piece, std::size_t offset, uct_mem_h) {
            copy_small(space + header.size + offset, {piece.data, piece.size});
            return UCS_OK;
        });
    publish(id, length);
    return status;
}

ssize_t Endpoint::send(uct::AmId id, uct::Packer pack)
{
    RingWriter& writer = outbox_.writer();
    if (unlikely(backlog_.blocks_new_work() || !writer.has_room_for_long())) {
        return out_of_room();
    }
    const std::size_t length = pack(writer.long_space());
    if (unlikely(raw(id) >= UCT_AM_ID_MAX || length > RingLayout::max_long)) {
        return refuse_message(id, length, RingLayout::max_long);
    }
    if (length <= RingLayout::max_short) {
        std::memcpy(writer.short_space(), writer.long_space(), length);
    }
    publish(id, length);
    return static_cast<ssize_t>(length);
}

ucs_status_t Endpoint::flush(uct::FlushKind kind, uct_completion_t* /*done*/)
{
    if (kind == uct::FlushKind::cancel) {
        return UCS_OK;
    }
    if (backlog_.blocks_new_work()) {
        return out_of_room();
    }
    // A receiver that closed in good order has chosen to leave the rest unread.
    if (!owner_->is_alive() && !outbox_.receiver_closed() && !outbox_.writer().is_drained()) {
        return report_lost_messages();
    }
    return Iface::flush(nullptr);
}

void Endpoint::fence_messages() noexcept
{
    if (!backlog_.empty() || !outbox_.writer().is_drained()) {
        fence_ = outbox_.writer().messages_sent();
    }
}

bool Endpoint::pass_fence() noexcept
{
    if (backlog_.blocks_new_work() ||
        !(outbox_.writer().has_handled(*fence_) || receiver_is_gone())) {
        return false;
    }
    if (backlog_.empty()) {
        fence_.reset();
    }
    return true;
}

// Whether any kind of operation could go ahead, or fail, were it not for the queue.
bool Endpoint::is_ready() noexcept
{
    RingWriter& writer = outbox_.writer();
    return failed_ || (writer.has_room_for_long() &&
                       (!fence_ || writer.has_handled(*fence_) || receiver_is_gone()));
}

void Endpoint::check_peer() noexcept
{
    if (!failed_ && receiver_is_gone()) {
        failure_due_ = true;
        backlog_.ask_for_progress();
    }
}

unsigned Endpoint::resume()
{
    if (!outbox_.writer().has_room_for_long()) {
        check_peer();
    }
    if (std::exchange(failure_due_, false)) {
        failed_ = true;
        call_error_handler(outbox_.writer().is_drained() ? UCS_ERR_CONNECTION_RESET
                                                         : report_lost_messages());
        return 1;
    }
    const auto extend_fence = [this] {
        if (fence_) {
            fence_ = outbox_.writer().messages_sent();  // It may have been queued before the fence.
        }
    };
    const std::optional<unsigned> turns = backlog_.run([this] { return is_ready(); }, extend_fence);
    if (turns && backlog_.empty() && !failure_due_) {
        backlog_.rest();
    }
    return turns.value_or(1);
}

// UCP 1.13 aborts on most errors from a send, so the loss of the receiver is first told to the
// error handler, from progress. Only after that do sends fail.
ucs_status_t Endpoint::out_of_room() noexcept
{
    if (failed_) {
        return UCS_ERR_CONNECTION_RESET;
    }
    check_peer();
    return UCS_ERR_NO_RESOURCE;
}

ucs_status_t Endpoint::refuse_message(uct::AmId id, std::size_t length, std::size_t limit)
{
    iface_.counters().add(Counter::refused_operations);
    return report(failure(UCS_ERR_INVALID_PARAM,
                          "a message with id %llu and %zu bytes is out of range; "
                          "keep ids below %lu and this kind of message within %zu bytes",
                          raw(id), length, UCT_AM_ID_MAX, limit));
}

ucs_status_t Endpoint::report_lost_messages()
{
    if (std::exchange(loss_reported_, true)) {
        return UCS_ERR_CONNECTION_RESET;
    }
    return report(failure(UCS_ERR_CONNECTION_RESET,
                          "pid %d has exited or destroyed its worker with messages unread; "
                          "close the endpoint to it",
                          owner_->link().pid()));
}

}  // namespace zipc::host
