// How the entries of the send queue are carried out.

#include "base/thread.h"
#include "host/mem/chunk_copier.h"
#include "host/rma/mapped_rma.h"
#include "host/rma/rma_sender.h"

namespace zipc::host {
namespace {

OperationKind kind_of(const WorkRequest& work) noexcept
{
    switch (work.form) {
    case Form::short_put:
        return OperationKind::short_put;
    case Form::buffered_put:
        return OperationKind::buffered_put;
    case Form::short_get:
        return OperationKind::short_get;
    default:
        return work.direction == Direction::put ? OperationKind::zero_copy_put : OperationKind::get;
    }
}

}  // namespace

void RmaSender::advance()
{
    requests_.collect();
    if (!has_issued_all()) {
        issue();
    }
    requests_.end_pipeline_if_idle();
    ZIPC_ASSERT(queue_.size() > BatchRule::max_copies || queue_.holds_invariant());
}

void RmaSender::issue()
{
    do {
        if (state_ == State::sharing_copy) {
            if (const auto end = shared_copy_.try_to_end(); end != SharedCopy::End::not_yet) {
                end_batch(end == SharedCopy::End::whole && batch_.fault == 0);
            }
        } else if (state_ == State::pulling && requests_.ended() == requests_.sent()) {
            state_ = State::ready;
            if (requests_.take_refusal_of_pull()) {
                queue_[batch_.first].pull_was_refused = true;
                queue_.retry_from(batch_.first);
            }
        }
    } while (state_ == State::ready && queue_.unissued() != 0 && issue_oldest());

    while (!kept_keys_.empty() && kept_keys_.front().last_user < final_issue_end()) {
        kept_keys_.pop_front();
    }
    if (has_issued_all()) {
        unissued_length_ = 0;
        one_by_one_until_ = {};  // Operations that end with their calls use the same indices again.
        if (unlikely(!inline_data_.empty())) {
            inline_data_ = std::vector<std::byte>();
        }
    }
}

// False if the entry has to wait for the target.
bool RmaSender::issue_oldest()
{
    const WorkIndex index = queue_.issued();
    SendQueue::Entry& work = queue_[index];
    if (work.local.size == 0 || work.status != UCS_OK) {
        mark_issued(1);
        return true;
    }
    const MappingLookup::Guard guard(worker_.mappings, *work.target.key);
    const Operation operation{kind_of(work), work.local.size, unissued_length_,
                              work.target.key->window().key().is_revocable};
    switch (path_for(operation, guard.mapping(), &work)) {
    case Path::served:
        return send_requests(index);
    case Path::pulled:
        if (!requests_.make_room(0)) {
            return false;
        }
        requests_.send_pull(index, work.local, work.target);
        batch_.first = index;
        state_ = State::pulling;
        mark_issued(1);
        return true;
    default:
        if (requests_.collect(); !requests_.is_idle()) {
            return false;
        }
        // Those responses may have failed it, if its start was pipelined.
        if (work.status == UCS_OK) {
            copy_batch(guard.mapping());
        }
        return true;
    }
}

// Gathers the facts for choose_path(). The costly ones are left out where they cannot matter.
Path RmaSender::path_for(const Operation& operation, const PeerMapping* mapping,
                         const WorkRequest* tried)
{
    const bool may_copy = tried == nullptr || !tried->copy_has_failed;
    const bool is_unmapped_copy = mapping == nullptr && operation.kind != OperationKind::atomic;
    TargetState target{};
    target.is_mapped = may_copy && mapping != nullptr;
    target.has_kernel_path = may_copy && is_unmapped_copy && connection_.peer().memory() != nullptr;
    target.can_pull = tried != nullptr && !tried->pull_was_refused;
    target.has_requests_in_flight = !requests_.is_idle();
    const bool is_short = is_short_enough_to_serve(operation);
    target.is_polling = target.has_kernel_path && is_short && !target.has_requests_in_flight &&
                        connection_.target_is_polling();
    target.suits_pipeline = target.has_kernel_path && is_worth_pipelining(operation) &&
                            tried != nullptr && tried->form == Form::zero_copy &&
                            shared_copy_.is_allowed() && requests_.may_pipeline(operation.length);
    if (unlikely(is_unmapped_copy && !target.has_kernel_path)) {
        explain_served_path();
    }
    const Path path = choose_path(operation, target);
    if (path == Path::served && target.suits_pipeline) {
        requests_.start_pipeline();
    }
    ZIPC_TRACE("%s of %zu bytes to pid %d: %s path", operation_names.at(raw(operation.kind)),
               operation.length, connection_.peer().rpc().pid(), path_names.at(raw(path)));
    return path;
}

void RmaSender::explain_served_path()
{
    const Peer& target = connection_.peer();
    if (has_explained_served_path_ || target.memory() != nullptr) {
        return;
    }
    has_explained_served_path_ = true;
    // A target that is exiting gets a line of its own.
    const Error reason = target.explain(target.shut_out_by());
    if (reason.status != UCS_ERR_CONNECTION_RESET) {
        worker_.runtime.process->explain_fallback("taking the slower served path: " + reason.text);
    }
}

// The rest of an operation is skipped once a piece of it has failed.
void RmaSender::mark_issued(std::size_t count) noexcept
{
    for (; count != 0; --count) {
        const WorkIndex index = queue_.issued();
        SendQueue::Entry& work = queue_[index];
        work.ring_requests_to_await = requests_.sent();
        if (work.kind == WorkKind::piece) {
            queue_.fail(index + 1, work.status);
        }
        queue_.issue(1);
    }
}

// Sends as much of the entry as the ring has room for. False if some is left.
bool RmaSender::send_requests(WorkIndex index)
{
    WorkRequest& work = queue_[index];
    const bool ends_with_its_call = work.form == Form::short_put || work.form == Form::buffered_put;
    const bool is_unpacked = work.form == Form::buffered_get;
    const bool goes_whole =
        (ends_with_its_call || is_unpacked) && work.local.size <= RequestRing::max_length;
    while (work.local.size != 0 && !queue_.has_failed(index)) {
        const std::size_t length =
            std::min(work.local.size, goes_whole ? SIZE_MAX : tuning::served_chunk);
        if (!requests_.make_room(length)) {
            return false;
        }
        requests_.send_copy(ends_with_its_call ? WorkIndex::none : index, work.direction,
                            work.local.slice(0, length), work.target,
                            is_unpacked ? unpack_ : uct::Unpacker{});
        work.local = work.local.slice(length, work.local.size - length);
        work.target.address = work.target.address + length;
    }
    mark_issued(1);
    return true;
}

// Copies the oldest unissued entry, with those after it that can go in one system call or on
// several cores.
void RmaSender::copy_batch(PeerMapping* mapping)
{
    const WorkIndex first = queue_.issued();
    const WorkRequest& work = queue_[first];
    const RemoteWindow& window = work.target.key->window();
    const Pieces pieces = gather_batch();
    batch_ = {first, pieces.length(), 0, Batch::stale_key};
    bool is_shared = false;
    // Time has passed since the check, if the entries have waited.
    if (window.admits(window.key().owner, window.key().range) && window.is_current()) {
        order_accesses();
        const RunLength run = worker_.batching.run_length();
        Copier& copier = worker_.runtime.copier;
        ChunkCopier copy(work.direction, pieces, connection_.peer(), mapping,
                         copier.loop_for(pieces, run), ChunkCopier::LocalCheck::none);
        const bool swaps =
            work.direction == Direction::get && mapping != nullptr && expects_swap(batch_.length);
        sent_key_at_.reset();
        is_shared = work.form == Form::zero_copy && first >= one_by_one_until_ &&
                    (swaps || shared_copy_.is_worth_offering(batch_.length));
        if (is_shared) {
            shared_copy_.copy(work.direction, pieces, run, window.key(), std::ref(copy),
                              swaps ? SharedCopy::Order::swap_first : SharedCopy::Order::own_first);
        } else {
            copier.in_parts(batch_.length, [&copy](Part part) { copy(part); });
        }
        counters_.add(Counter::kernel_calls, copy.kernel_calls());
        counters_.add(Counter::batches, pieces.all().size > 1 ? 1 : 0);
        batch_.kernel_bytes = mapping != nullptr ? copy.kernel_bytes() : batch_.length;
        // The owner revokes a key before it reuses the memory, so what was read before this look is
        // good.
        order_loads();
        const bool is_good = work.direction == Direction::put || window.is_current();
        batch_.fault = is_good ? copy.fault() : Batch::stale_key;
    }
    mark_issued(pieces.all().size);
    unissued_length_ -= std::min(unissued_length_, batch_.length);
    if (is_shared) {
        state_ = State::sharing_copy;
    } else {
        end_batch(batch_.fault == 0);
    }
}

// The list lasts until the worker's next batch.
Pieces RmaSender::gather_batch()
{
    std::vector<Piece>& pieces = worker_.batch;
    BatchRule& rule = worker_.batch_rule;
    pieces.clear();
    rule.clear();
    const WorkIndex first = queue_.issued();
    const WorkRequest& front = queue_[first];
    std::size_t length = 0;
    for (WorkIndex index = first; index != queue_.posted(); ++index) {
        const SendQueue::Entry& work = queue_[index];
        const Range written = WorkRequest::written_by(front.direction, work.local, work.target);
        if (work.target.key != front.target.key || work.direction != front.direction ||
            work.status != UCS_OK) {
            break;
        }
        if (!rule.accepts(written)) {
            if (rule.overlaps(written)) {
                worker_.batching.note_rewrite();
            }
            break;
        }
        pieces.push_back({work.local, work.target.address, length});
        length += work.local.size;
        if (!work.may_join_next || first < one_by_one_until_ ||
            length >= tuning::max_batch_length || index + 1 == queue_.posted()) {
            break;
        }
        rule.add(written);
    }
    ZIPC_ASSERT(!pieces.empty());
    return {pieces.data(), pieces.size()};
}

// Copying twice does no harm, so after a failure the entries go again one by one. That shows which
// of them are at fault.
void RmaSender::end_batch(bool is_whole)
{
    const bool was_alone = state_ == State::ready && batch_.first + 1 == queue_.issued();
    state_ = State::ready;
    if (likely(is_whole)) {
        const Direction direction = queue_[batch_.first].direction;
        counters_.add(mapped_bytes_of(direction), batch_.length - batch_.kernel_bytes);
        counters_.add(
            direction == Direction::put ? Counter::kernel_put_bytes : Counter::kernel_get_bytes,
            batch_.kernel_bytes);
        return;
    }
    if (was_alone) {
        queue_.retry_from(batch_.first);
        handle_failed_copy(batch_.first);
    } else {
        ZIPC_DEBUG("a batch of %zu bytes has failed, and goes again piece by piece", batch_.length);
        one_by_one_until_ = queue_.issued();
        queue_.retry_from(batch_.first);
    }
}

// The entry either fails, or is left to the served path.
void RmaSender::handle_failed_copy(WorkIndex index)
{
    WorkRequest& work = queue_[index];
    work.copy_has_failed = true;
    Target target = work.target;
    if (const ucs_status_t status = check(target, work.local.size); status != UCS_OK) {
        queue_.fail(index, status);
        return;
    }
    const Peer& peer = connection_.peer();
    const Error error = peer.explain(batch_.fault, {target.address, work.local.size});
    if (batch_.fault == EFAULT && peer.memory() != nullptr) {
        queue_.fail(index, refuse(error, target.window_id()));
    } else if (is_shortage(batch_.fault)) {
        worker_.runtime.process->explain_fallback("taking the slower served path for now: " +
                                                  error.text);
    }
}

void RmaSender::cancel()
{
    advance();
    requests_.cancel(UCS_ERR_CANCELED);
    for (WorkIndex index = queue_.issued(); index != queue_.posted(); ++index) {
        if (queue_[index].local.size != 0) {
            queue_.fail(index, UCS_ERR_CANCELED);
        }
    }
    issue();
}

}  // namespace zipc::host
