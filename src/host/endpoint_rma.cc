// An endpoint's puts, gets and atomics, where they leave the fast path.

#include "host/endpoint.h"

namespace zipc::host {

// Every one of them starts here. One that is retried from the pending queue came before any fence,
// so it skips the checks.
template <typename Post>
auto Endpoint::post_transfer(const Post& post) -> decltype(post())
{
    if (!pending_transfers_.is_running()) {
        if (unlikely(transfers_wait_for_.has_value()) &&
            (pending_messages_.blocks_new_work() || !pass_fence_behind_messages())) {
            last_deferral_ = Deferral::message;
            return UCS_ERR_NO_RESOURCE;
        }
        if (!pending_transfers_.empty()) {
            last_deferral_ = Deferral::transfer;
            return UCS_ERR_NO_RESOURCE;
        }
    }
    is_fast_path_open_ = false;
    rma_.start_operation();
    const auto result = post();
    if (result == UCS_ERR_NO_RESOURCE) {
        last_deferral_ = Deferral::transfer;
    } else {
        finish_running_request();
    }
    update_state();
    return result;
}

ucs_status_t Endpoint::post_short(Direction direction, Bytes local, Target target)
{
    return post_transfer([&] {
        return direction == Direction::put ? rma_.put_short(local, target)
                                           : rma_.get_short(local, target);
    });
}

ucs_status_t Endpoint::post_zero_copy(Direction direction, uct::IoVector local, Target target,
                                      uct_completion_t* done)
{
    if (local.is_one_piece()) {
        TransferPiece piece{local.first_piece(), target};
        return post_pieces(direction, {&piece, piece.local.size != 0 ? 1U : 0U}, done);
    }
    // As a whole first, or a length that overflows would be cut into no end of pieces.
    Target whole = target;
    if (const auto status = rma_.check(whole, local.length()); status != UCS_OK) {
        return status;
    }
    pieces_.clear();
    static_cast<void>(local.for_each_piece([&](Bytes piece, std::size_t offset, uct_mem_h) {
        pieces_.push_back({piece, {target.address + offset, target.key}});
        return UCS_OK;
    }));
    return post_pieces(direction, {pieces_.data(), pieces_.size()}, done);
}

ucs_status_t Endpoint::post_pieces(Direction direction, Span<TransferPiece> pieces,
                                   uct_completion_t* done)
{
    // A batch has no order within it, and a fence may lie anywhere among pending requests.
    const bool may_cross_a_fence =
        messages_wait_for_transfers_ &&
        (pending_transfers_.is_running() || pending_messages_.is_running());
    const bool may_batch = iface_.worker_state().runtime.settings.batch && !may_cross_a_fence;
    return post_transfer([&] {
        return rma_.zero_copy(
            direction, pieces, done,
            may_batch ? RmaSender::Timing::may_batch : RmaSender::Timing::at_once);
    });
}

ucs_status_t Endpoint::complete_from_progress(uct_completion_t& done)
{
    rma_.complete_after_all(done, WorkKind::operation);
    progress_link_.join();
    return UCS_INPROGRESS;
}

ssize_t Endpoint::put(uct::Packer pack, Target target)
{
    // The length is known only afterwards, so packing in place needs room for the longest.
    std::size_t length = 0;
    if (is_fast_path_open_ && mapped_.try_access(target, WorkerState::max_buffered,
                                                 [&](std::byte* to) { length = pack(to); })) {
        counters_.add(Counter::mapped_put_bytes, length);
        return static_cast<ssize_t>(length);
    }
    return post_transfer([&] { return rma_.put_bcopy(pack, target); });
}

ucs_status_t Endpoint::post_buffered_get(uct::Unpacker unpack, std::size_t length, Target target,
                                         uct_completion_t* done)
{
    return post_transfer([&] { return rma_.get_bcopy(unpack, length, target, done); });
}

// From 1.16, UCP aborts the process if the call of an atomic fails. So the failure goes to its
// completion or, if there is none, to the next flush.
ucs_status_t Endpoint::post_atomic(const Atomic& atomic, Target target, std::byte* result,
                                   uct_completion_t* done)
{
    return post_transfer([&] {
        const ucs_status_t status = rma_.atomic(atomic, target, result, done);
        if (likely(!UCS_STATUS_IS_ERR(status) || status == UCS_ERR_NO_RESOURCE)) {
            return status;
        }
        if (done != nullptr) {
            return uct::fail_from_progress(*this, *done, status);
        }
        rma_.queue().fail(WorkIndex::none, status);
        return result == nullptr ? UCS_OK : UCS_INPROGRESS;
    });
}

}  // namespace zipc::host
