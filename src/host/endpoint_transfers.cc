// An endpoint's puts, gets and atomics, where they leave the fast path.

#include "host/endpoint.h"

namespace zipc::host {

// Every put, get and atomic that leaves the fast path starts here.
template <typename Start>
auto Endpoint::transfer(const Start& start) -> decltype(start())
{
    if (backlog_.blocks_new_work() || !is_past_message_fence()) {
        last_refusal_ = Refusal::fenced_transfer;
        return UCS_ERR_NO_RESOURCE;
    }
    is_clear_ = false;
    mover().start_operation();
    const auto result = start();
    if (result != UCS_ERR_NO_RESOURCE) {
        backlog_.end_turn();
    } else {
        last_refusal_ = Refusal::transfer;
    }
    take_stock();
    return result;
}

ucs_status_t Endpoint::move_slowly(Direction direction, Bytes local, Target target)
{
    if (is_clear_ && mover().try_unshared_copy(direction, local, target)) {
        return UCS_OK;
    }
    return transfer([&] { return transfers_.move_short(direction, local, target); });
}

ucs_status_t Endpoint::move_slowly(Direction direction, uct::IoVector local, Target target,
                                   uct_completion_t* done)
{
    // As a whole first, or a length that overflows would be cut into no end of pieces.
    if (!local.is_one_piece()) {
        Target whole = target;
        if (const auto status = mover().check(whole, local.length()); status != UCS_OK) {
            return status;
        }
    }
    stretches_.clear();
    static_cast<void>(local.for_each_piece([&](Bytes piece, std::size_t offset, uct_mem_h) {
        stretches_.push_back({piece, {target.address + offset, target.key}});
        return UCS_OK;
    }));
    return move_stretches(direction, done);
}

ucs_status_t Endpoint::move_stretches(Direction direction, uct_completion_t* done)
{
    // A batch has no order within it, and a fence may lie anywhere among queued operations.
    const bool may_batch =
        iface_.runtime().settings.batch && !(awaits_transfers_ && backlog_.is_running());
    return transfer([&] {
        return transfers_.move_zero_copy(
            direction, stretches_, done,
            may_batch ? Transfers::Timing::may_batch : Transfers::Timing::at_once);
    });
}

ucs_status_t Endpoint::complete_from_progress(uct_completion_t& done)
{
    transfers_.complete_after_all(done, Ledger::Kind::transfer);
    backlog_.ask_for_progress();
    return UCS_INPROGRESS;
}

ssize_t Endpoint::put(uct::Packer pack, Target target)
{
    // The length is known only afterwards, so packing in place needs room for the longest.
    std::size_t length = 0;
    if (is_clear_ && mover().if_mapped(target, Workbench::max_buffered,
                                       [&](std::byte* to) { length = pack(to); })) {
        mover().counters().add(Counter::mapped_put_bytes, length);
        return static_cast<ssize_t>(length);
    }
    return transfer([&] { return transfers_.put_packed(pack, target); });
}

ucs_status_t Endpoint::get_slowly(uct::Unpacker unpack, std::size_t length, Target target,
                                  uct_completion_t* done)
{
    return transfer([&] { return transfers_.get_unpacked(unpack, length, target, done); });
}

// From 1.16, UCP aborts the process if the call of an atomic fails. So the failure goes to its
// completion or, if there is none, to the next flush.
ucs_status_t Endpoint::apply_slowly(const Atomic& atomic, Target target, std::byte* result,
                                    uct_completion_t* done)
{
    return transfer([&] {
        const ucs_status_t status = transfers_.apply(atomic, target, result, done);
        if (likely(!UCS_STATUS_IS_ERR(status) || status == UCS_ERR_NO_RESOURCE)) {
            return status;
        }
        if (done != nullptr) {
            return uct::fail_from_progress(*this, *done, status);
        }
        transfers_.ledger().fail(Ledger::Ticket::posted, status);
        return result == nullptr ? UCS_OK : UCS_INPROGRESS;
    });
}

}  // namespace zipc::host
