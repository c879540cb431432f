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
    if (must_queue() || !(is_short ? writer.has_room_for_short() : writer.has_room_for_long())) {
        return out_of_room();
    }
    std::byte* space = is_short ? writer.short_space() : writer.long_space();
    copy_small(space, header);
    const ucs_status_t status = payload.for_each_piece([&](Bytes piece, std::size_t offset) {
        copy_small(space + header.size + offset, {piece.data, piece.size});
        return UCS_OK;
    });
    publish(id, length);
    return status;
}

ssize_t Endpoint::send(uct::AmId id, uct::Packer pack)
{
    RingWriter& writer = outbox_.writer();
    if (unlikely(must_queue() || !writer.has_room_for_long())) {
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
    if (must_queue()) {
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
    if (!pending_.empty() || !outbox_.writer().is_drained()) {
        fence_ = outbox_.writer().messages_sent();
    }
}

bool Endpoint::pass_fence() noexcept
{
    if (must_queue() || !(outbox_.writer().has_handled(*fence_) || receiver_is_gone())) {
        return false;
    }
    if (pending_.empty()) {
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

ucs_status_t Endpoint::queue(uct_pending_req_t& request) noexcept
{
    if (pending_.empty() && is_ready()) {
        return UCS_ERR_BUSY;
    }
    pending_.push_back(request);
    ticket_.join();
    return UCS_OK;
}

uct_pending_req_t* Endpoint::take_queued() noexcept
{
    return pending_.empty() ? nullptr : &pending_.pop_front();
}

unsigned Endpoint::resume()
{
    if (!failed_ && !outbox_.writer().has_room_for_long() && receiver_is_gone()) {
        failed_ = true;
        call_error_handler(report_lost_messages());
        return 1;
    }
    const auto& waiting = iface_.waiting();
    unsigned completed = 0;
    for (unsigned turn = 0; turn < RingLayout::slot_count && !pending_.empty() && is_ready();
         ++turn) {
        uct_pending_req_t& request = pending_.pop_front();
        resuming_ = true;
        const ucs_status_t status = request.func(&request);
        if (!waiting.visited_survives()) {
            return completed + 1;
        }
        resuming_ = false;
        if (fence_) {
            fence_ = outbox_.writer().messages_sent();  // It may have been queued before the fence.
        }
        if (status != UCS_OK) {
            pending_.push_front(request);
        }
        if (UCS_STATUS_IS_ERR(status)) {
            break;
        }
        ++completed;
    }
    if (pending_.empty()) {
        ticket_.leave();
    }
    return completed;
}

// UCP 1.13 aborts on most errors from a send, so the loss of the receiver is first told to the
// error handler, from progress. Only after that do sends fail.
ucs_status_t Endpoint::out_of_room() noexcept
{
    if (failed_) {
        return UCS_ERR_CONNECTION_RESET;
    }
    if (receiver_is_gone()) {
        ticket_.join();
    }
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
