// How each UCT operation enters the send queue.

#include "host/rma/rma_sender.h"

#include <thread>

namespace zipc::host {

RmaSender::RmaSender(WorkerState& worker, const Connection& connection, DistanceMeter& distance,
                     Counters& counters)
    : worker_(worker),
      connection_(connection),
      distance_(distance),
      counters_(counters),
      access_(connection.peer().id()),
      requests_(connection, distance, worker, queue_, counters),
      shared_copy_(connection, worker, counters)
{
}

ucs_status_t RmaSender::check(Target& target, std::size_t length)
{
    const Outcome admitted = length == 0 ? Done{} : access_.admit(target, length);
    return admitted ? UCS_OK : refuse(admitted.error(), target.window_id());
}

ucs_status_t RmaSender::check(Target& target, Bytes local)
{
    if (local.data == nullptr && local.size != 0) {
        return refuse(failure(UCS_ERR_INVALID_PARAM,
                              "a transfer of %zu bytes has a null local buffer; pass a valid one",
                              local.size));
    }
    return check(target, local.size);
}

ucs_status_t RmaSender::refuse(const Error& error, WindowId window)
{
    counters_.add(Counter::refused_operations);
    return connection_.peer().report(error, window);
}

WorkIndex RmaSender::post(WorkKind kind, Direction direction, TransferPiece piece, Form form)
{
    const WorkIndex index = queue_.posted();
    WorkRequest& work = queue_.post(kind);
    work.local = piece.local;
    work.target = piece.target;
    work.direction = direction;
    work.form = form;
    work.may_join_next = kind == WorkKind::piece;
    work.copy_has_failed = work.pull_was_refused = false;
    unissued_length_ += piece.local.size;
    worker_.mappings.note_use(piece.target.key->window(), piece.local.size);
    return index;
}

// For an operation whose one request is about to be sent. All earlier ones have been issued.
WorkIndex RmaSender::post_issued()
{
    const WorkIndex index = queue_.posted();
    queue_.post(WorkKind::operation).ring_requests_to_await = requests_.sent();
    queue_.issue(1);
    return index;
}

void RmaSender::complete_after_all(uct_completion_t& done, WorkKind kind)
{
    const bool had_issued_all = has_issued_all();
    WorkRequest& work = queue_.post(kind, &done);
    work.local = {};
    work.target = {};
    work.ring_requests_to_await = requests_.sent();
    if (had_issued_all) {
        queue_.issue(1);
    }
}

void RmaSender::fence() noexcept
{
    if (!has_issued_all()) {
        queue_.newest().may_join_next = false;
    }
}

ucs_status_t RmaSender::zero_copy(Direction direction, Span<TransferPiece> pieces,
                                  uct_completion_t* done, Timing timing)
{
    for (TransferPiece& piece : pieces) {
        if (const auto status = check(piece.target, piece.local); status != UCS_OK) {
            return status;
        }
    }
    if (pieces.size == 0) {
        return UCS_OK;
    }
    BatchPolicy& batching = worker_.batching;
    const TransferPiece& front = *pieces.begin();
    const Range written = WorkRequest::written_by(direction, front.local, front.target);
    const bool may_batch = timing == Timing::may_batch;
    const bool starts_run = may_batch && batching.start_run();
    const bool defers = may_batch && !starts_run && should_wait_for_batch(front, written);
    if ((!defers || queue_.unissued() >= BatchRule::max_copies) && !try_to_issue_all()) {
        return UCS_ERR_NO_RESOURCE;
    }

    // A long run with no completions need not wait for progress to make room.
    while (queue_.size() >= 2 * BatchRule::max_copies && has_finished() &&
           queue_[queue_.completed()].done == nullptr) {
        queue_.complete_oldest();
    }
    queue_.reserve(pieces.size);
    const WorkIndex first = queue_.posted();
    for (const TransferPiece& piece : pieces) {
        const bool is_last = &piece + 1 == pieces.end();
        post(is_last ? WorkKind::operation : WorkKind::piece, direction, piece, Form::zero_copy);
        batching.lengthen_run(piece.local.size);
    }
    queue_.newest().may_join_next = may_batch;
    batching.note_written(written);
    try {
        if (defers) {
            keep_keys_from(first);
        }
        if (!defers || queue_.unissued() >= BatchRule::max_copies ||
            unissued_length_ >= tuning::max_batch_length) {
            issue();
        }
        if (!defers && !has_issued_all()) {
            keep_keys_from(std::max(first, final_issue_end()));
        }
    } catch (...) {
        // The caller's keys are about to go, so what has not been issued must never be.
        for (WorkIndex index = std::max(first, final_issue_end()); index != queue_.posted();
             ++index) {
            queue_.fail(index, UCS_ERR_NO_MEMORY);
        }
    }
    if (has_moved_all() &&
        (may_end_with_its_call(direction, done) || queue_.newest().status != UCS_OK)) {
        return queue_.retract(first);
    }
    queue_.newest().done = done;
    return UCS_INPROGRESS;
}

// A large piece gains nothing by a batch, and one that overwrites the last cannot join it.
bool RmaSender::should_wait_for_batch(const TransferPiece& piece, Range written)
{
    if (BatchRule::size_class_of(piece.local.size) == BatchRule::SizeClass::large ||
        worker_.batching.overlaps_last_write(written)) {
        return false;
    }
    return !has_issued_all() || is_worth_deferring(piece);
}

// On the mapped path, only the bulk loop or another core makes a batch pay.
bool RmaSender::is_worth_deferring(const TransferPiece& piece)
{
    const BatchPolicy& batching = worker_.batching;
    return !worker_.mappings.expects_mapping(piece.target.key->window()) ||
           (batching.may_batch_mapped(piece.local.size) &&
            (batching.run_length() == RunLength::past_the_cache ||
             shared_copy_.target_would_help() || worker_.runtime.copier.has_helpers()));
}

void RmaSender::keep_keys_from(WorkIndex first)
{
    for (WorkIndex index = first; index != queue_.posted(); ++index) {
        RemoteKey*& key = queue_[index].target.key;
        if (kept_keys_.empty() ||
            compare_keys(kept_keys_.back().key.window().key(), key->window().key()) != 0) {
            kept_keys_.emplace_back(*key, index);
        }
        kept_keys_.back().last_user = index;
        key = &kept_keys_.back().key;
    }
}

ucs_status_t RmaSender::put_short(Bytes local, Target target)
{
    return try_to_issue_all() ? put_inline(local, target, Form::short_put) : UCS_ERR_NO_RESOURCE;
}

ssize_t RmaSender::put_bcopy(uct::Packer pack, Target target)
{
    // What has been packed must be taken, whatever its length.
    if (!try_to_issue_all() || !requests_.make_room(WorkerState::max_buffered)) {
        return UCS_ERR_NO_RESOURCE;
    }
    const Bytes staging = worker_.staging_area();
    const Bytes packed = staging.slice(0, pack(staging.data));
    const ucs_status_t status = put_inline(packed, target, Form::buffered_put);
    return status == UCS_OK ? static_cast<ssize_t>(packed.size) : ssize_t{status};
}

// A put that has ended with its call must land with no further call. So it is refused rather than
// queued, unless it is too long for the request ring.
ucs_status_t RmaSender::put_inline(Bytes local, Target target, Form form)
{
    if (const auto status = check(target, local); status != UCS_OK || local.size == 0) {
        return status;
    }
    const WorkIndex index = post(WorkKind::operation, Direction::put, {local, target}, form);
    const ucs_status_t status = guarded([&] {
        issue();
        Bytes& rest = queue_[index].local;
        if (has_issued_all() || rest.size == local.size) {
            return has_issued_all() ? UCS_OK : UCS_ERR_NO_RESOURCE;
        }
        keep_keys_from(index);
        inline_data_.assign(rest.begin(), rest.end());
        rest.data = inline_data_.data();
        return UCS_INPROGRESS;
    });
    if (status == UCS_INPROGRESS) {
        return UCS_OK;
    }
    queue_.fail(index, status);
    unissued_length_ = 0;
    return queue_.retract(index);
}

ucs_status_t RmaSender::get_short(Bytes local, Target target)
{
    if (const auto status = check(target, local); status != UCS_OK || local.size == 0) {
        return status;
    }
    if (advance(); !has_moved_all()) {
        return UCS_ERR_NO_RESOURCE;
    }
    const WorkIndex index =
        post(WorkKind::operation, Direction::get, {local, target}, Form::short_get);
    if (const ucs_status_t status = guarded([&] { return await_short_get(); }); status != UCS_OK) {
        requests_.cancel(status);
        queue_.fail(index, status);
    }
    unissued_length_ = 0;
    return queue_.retract(index);
}

// Only the served path leaves anything to wait for. If the target is slow, the caller tries again.
ucs_status_t RmaSender::await_short_get()
{
    issue();
    if (has_moved_all()) {
        return UCS_OK;
    }
    for (auto deadline = Clock::now() + short_get_patience_; !has_moved_all();) {
        const std::uint64_t ended = requests_.ended();
        const bool is_late = Clock::now() > deadline;
        requests_.make_sure_of_service();
        worker_.serve_peers();
        advance();
        if (requests_.ended() != ended) {
            deadline = Clock::now() + short_get_patience_;
        } else if (is_late) {
            short_get_patience_ =
                std::min<Clock::duration>(2 * short_get_patience_, tuning::max_poll_for_short_get);
            return UCS_ERR_NO_RESOURCE;
        } else {
            std::this_thread::yield();
        }
    }
    short_get_patience_ =
        std::max<Clock::duration>(short_get_patience_ / 2, tuning::min_poll_for_short_get);
    return UCS_OK;
}

ucs_status_t RmaSender::get_bcopy(uct::Unpacker unpack, std::size_t length, Target target,
                                  uct_completion_t* done)
{
    if (length > WorkerState::max_buffered) {
        return refuse(failure(UCS_ERR_INVALID_PARAM,
                              "a buffered get of %zu bytes exceeds the limit of %zu; use zcopy",
                              length, WorkerState::max_buffered));
    }
    if (const auto status = check(target, length); status != UCS_OK) {
        return status;
    }
    const Bytes buffer = worker_.staging_area().slice(0, length);
    if (length == 0) {
        unpack({buffer.data, 0});
        return UCS_OK;
    }
    if (!try_to_issue_all() || !requests_.make_room(length)) {
        return UCS_ERR_NO_RESOURCE;
    }
    // If it is served, the response is unpacked. On the other paths, the buffer is.
    const WorkIndex index =
        post(WorkKind::operation, Direction::get, {buffer, target}, Form::buffered_get);
    const std::uint64_t sent_before = requests_.sent();
    unpack_ = unpack;
    queue_.fail(index,
                guarded([&] { return issue(), has_issued_all() ? UCS_OK : UCS_ERR_NO_RESOURCE; }));
    if (requests_.sent() != sent_before) {
        return end_request(index, done);
    }
    unissued_length_ = 0;
    const ucs_status_t status = queue_.retract(index);
    if (status == UCS_OK) {
        unpack({buffer.data, length});
    }
    return status;
}

ucs_status_t RmaSender::atomic(const Atomic& atomic, Target target, std::byte* result,
                               uct_completion_t* done)
{
    if (!atomic.is_valid_at(raw(target.address))) {
        return refuse(failure(UCS_ERR_INVALID_PARAM,
                              "atomic operation %u on %u bytes at 0x%llx is unknown "
                              "or misaligned; align the address to its width",
                              atomic.operation, atomic.width, raw(target.address)));
    }
    if (const auto status = check(target, atomic.width); status != UCS_OK) {
        return status;
    }
    if (!try_to_issue_all() || !requests_.make_room(0)) {
        return UCS_ERR_NO_RESOURCE;
    }
    const RemoteWindow& window = target.key->window();
    if (const MappingLookup::Guard guard(worker_.mappings, *target.key);
        path_for({OperationKind::atomic, atomic.width, 0, window.key().is_revocable},
                 guard.mapping(), nullptr) == Path::mapped) {
        if (requests_.collect(); !requests_.is_idle()) {
            return UCS_ERR_NO_RESOURCE;
        }
        if (guard.mapping()->prepare({target.address, atomic.width})) {
            atomic.apply(guard.mapping()->local(target.address), result);
            counters_.add(Counter::mapped_atomics);
            return UCS_OK;
        }
    }
    const WorkIndex index = result != nullptr ? post_issued() : WorkIndex::none;
    requests_.send_atomic(index, atomic, target, result);
    worker_.mappings.note_use(window, atomic.width);
    return result != nullptr ? end_request(index, done) : UCS_OK;
}

// The response to a lone request comes sooner than UCP could get ready to wait for it. In a run,
// polling for it would keep the requests from overlapping.
ucs_status_t RmaSender::end_request(WorkIndex index, uct_completion_t* done)
{
    queue_[index].ring_requests_to_await = requests_.sent();
    if (worker_.batching.start_run() && requests_.poll_briefly()) {
        return queue_.retract(index);
    }
    queue_[index].done = done;
    return UCS_INPROGRESS;
}

}  // namespace zipc::host
