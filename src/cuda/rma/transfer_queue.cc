#include "cuda/rma/transfer_queue.h"

#include "base/log.h"
#include "cuda/driver/submit.h"
#include "uct/objects.h"

namespace zipc::cuda {

namespace {

// False if the key is stale, or its owner does not answer.
bool owner_can_help(const Error& why_unmapped) noexcept
{
    const ucs_status_t status = why_unmapped.status;
    return status != UCS_ERR_INVALID_PARAM && status != UCS_ERR_CONNECTION_RESET &&
           status != UCS_ERR_TIMED_OUT && status != UCS_ERR_UNREACHABLE;
}

}  // namespace

Result<std::shared_ptr<Stream>> Streams::get(const std::shared_ptr<Context>& context,
                                             Channel channel)
{
    std::shared_ptr<Stream>& stream = streams_[{context->device(), channel}];
    if (stream == nullptr || &stream->context() != context.get()) {
        const auto scope = context->enter();
        auto made = scope ? Stream::make(runtime_, context) : scope.error();
        if (!made) {
            return made;
        }
        stream = std::move(*made);
    }
    return stream;
}

Outcome TransferQueue::post(Direction direction, const std::vector<Piece>& pieces,
                            uct_completion_t* done)
{
    // An operation that joins the open batch calls no driver function at all.
    const CUdevice device = pieces.front().residence.device;
    std::optional<Contexts::Entered> entered;
    if (batch_.empty() || context_->device() != device || context_->was_reset()) {
        submit();
        auto fresh = runtime_.contexts.enter(device);
        if (!fresh) {
            return fresh.error();
        }
        context_ = entered.emplace(std::move(*fresh)).context;
    }

    const auto forget = [](TransferQueue* self) {
        self->ready_.clear();
        self->unmapped_.clear();
    };
    const std::unique_ptr<TransferQueue, decltype(forget)> forgotten_on_return(this, forget);
    for (const Piece& piece : pieces) {
        if (Outcome prepared = prepare(direction, piece, context_); !prepared) {
            return prepared;
        }
    }
    auto revocable = begin_revocable(direction, pieces);
    if (!revocable) {
        return revocable.error();
    }
    const uct::WorkIndex first = queue_.issued();
    if (unlikely(!unmapped_.empty())) {
        if (Outcome staged = stage(direction); !staged) {
            return staged;
        }
    }
    std::size_t bytes = 0;
    for (Ready& ready : ready_) {
        bytes += ready.copy.length;
        append(direction, std::move(ready));
    }
    if (*revocable != nullptr) {
        submit_revocable(std::move(*revocable), first, done);
    } else {
        queue_.post(uct::WorkKind::operation, done);
    }
    ZIPC_TRACE("GPU %s of %zu bytes in %zu pieces", direction == Direction::put ? "put" : "get",
               bytes, pieces.size());
    counters_.add(direction == Direction::put ? Counter::cuda_put_bytes : Counter::cuda_get_bytes,
                  bytes);
    if (!runtime_.settings.batches || batch_.is_full() || batch_.empty()) {
        submit();
    }
    return Done{};
}

// Gives null if no key is revocable.
Result<std::unique_ptr<TransferQueue::Revocable>> TransferQueue::begin_revocable(
    Direction direction, const std::vector<Piece>& pieces)
{
    std::unique_ptr<Revocable> revocable;
    for (const Piece& piece : pieces) {
        const RemoteWindow& window = piece.target.key->window();
        if (likely(!window.key().is_revocable)) {
            continue;
        }
        if (revocable == nullptr) {
            revocable = std::make_unique<Revocable>();
        }
        if (direction == Direction::get) {
            revocable->read.push_back(window);
        } else if (auto put = runtime_.revocable_puts.begin(window)) {
            revocable->written.push_back(std::move(*put));
        } else {
            return put.error();
        }
    }
    return revocable;
}

// It waits for no batch, since its owner may have to wait for it.
void TransferQueue::submit_revocable(std::unique_ptr<Revocable> revocable, uct::WorkIndex first,
                                     uct_completion_t* done)
{
    submit();
    std::vector<std::pair<std::shared_ptr<Stream>, StreamMark>> copies;
    for (uct::WorkIndex index = first; index != queue_.posted(); ++index) {
        if (queue_[index].stream != nullptr) {
            copies.emplace_back(queue_[index].stream, queue_[index].mark);
        }
    }
    for (const auto& put : revocable->written) {
        put->note_submitted([copies] {
            return std::any_of(copies.begin(), copies.end(), [](const auto& copy) {
                return copy.first->state_of(copy.second) == Stream::State::running;
            });
        });
    }
    queue_.post(uct::WorkKind::operation, done).revocable = std::move(revocable);
    queue_.issue(1);
}

Outcome TransferQueue::prepare(Direction direction, const Piece& piece,
                               const std::shared_ptr<Context>& context)
{
    constexpr std::size_t part_alignment = 4 * KiB;
    const std::size_t length = piece.local.length;
    const bool splits = length >= runtime_.settings.split_threshold;
    const Partition parts(
        length, splits ? round_up(divide_up(length, channels_.count()), part_alignment) : length);
    const RemoteWindow& window = piece.target.key->window();
    // Within one process, one copy of a batch might read what another writes.
    const bool is_own = window.key().owner == runtime_.process->id();
    const Residence& residence = piece.residence;
    const bool kernel_can_reach =
        residence.device == context->device() && !residence.is_on_host &&
        (residence.context == nullptr || residence.context == context->handle());

    for (std::size_t index = 0; index < parts.count(); ++index) {
        auto stream = streams_.get(context, channels_.channel_of(PartIndex{index}));
        if (!stream) {
            return stream.error();
        }
        auto lease = runtime_.map(window, context);
        const Part part = parts[PartIndex{index}];
        const Address local = piece.local.base + part.offset;
        const Address remote = piece.target.address + part.offset;
        if (!lease) {
            if (!owner_can_help(lease.error())) {
                return lease.error();
            }
            why_unmapped_ = lease.error();
            unmapped_.push_back({{local, part.length}, &window, remote});
            continue;
        }
        Copy copy{(*lease)->local(remote), device_pointer(local), part.length};
        if (direction == Direction::get) {
            std::swap(copy.to, copy.from);
        }
        ready_.push_back({copy,
                          {direction == Direction::put ? remote : local, part.length},
                          std::move(*stream),
                          std::move(*lease),
                          residence.range.base,
                          kernel_can_reach,
                          is_own});
    }
    if (parts.count() > 1) {
        counters_.add(Counter::split_copies);
    }
    return Done{};
}

// UCP has chosen this transport for the key, so nobody else can carry these bytes now.
Outcome TransferQueue::stage(Direction direction)
{
    submit();
    wait_for_all();
    const auto scope = context_->enter();
    Outcome outcome = scope ? Outcome(Done{}) : scope.error();
    std::size_t moved = 0;
    for (auto copy = unmapped_.begin(); outcome && copy != unmapped_.end(); ++copy) {
        outcome = copy_through_host(direction, *copy, runtime_.process->timeout(), moved);
    }
    counters_.add(Counter::cuda_staged_bytes, moved);
    if (outcome) {
        runtime_.explain_detour("transfers go through host memory", why_unmapped_);
    } else if (moved != 0 || outcome.error().status == UCS_ERR_TIMED_OUT) {
        fail(outcome.error().status);  // A part of the operation has taken effect, or may yet.
    }
    return outcome;
}

void TransferQueue::append(Direction direction, Ready ready)
{
    if (ready.stream != stream_ || direction != direction_ || ready.must_go_alone ||
        !batch_.accepts(ready.written)) {
        submit();
    }
    stream_ = std::move(ready.stream);
    direction_ = direction;
    kernel_can_reach_ = ready.kernel_can_reach && (batch_.empty() || kernel_can_reach_);
    const bool same_mapping = !leases_.empty() && &*leases_.back() == &*ready.lease;
    const bool same_local =
        std::exchange(last_local_allocation_, ready.local_allocation) == ready.local_allocation;
    if (!same_mapping) {
        leases_.push_back(std::move(ready.lease));
    }
    batch_.add(ready.copy, ready.written, same_mapping && same_local);
}

void TransferQueue::submit()
{
    if (batch_.empty()) {
        queue_.issue(queue_.unissued());
        return;
    }
    if (queue_.unissued() == 0) {
        queue_.post(uct::WorkKind::operation);
    }
    const auto scope = context_->enter();
    if (!scope) {
        fail(report(scope.error()));
    }
    if (failure_ == UCS_OK) {
        CUfunction kernel =
            kernel_can_reach_ && suits_the_kernel(batch_) ? context_->gather_kernel() : nullptr;
        const Outcome queued =
            kernel != nullptr           ? queue_as_kernel(batch_, stream_->handle(), kernel)
            : runtime_.settings.batches ? queue_together(batch_, stream_->handle())
                                        : queue_one_by_one(batch_, stream_->handle());
        const StreamMark mark = stream_->mark(leases_);
        queue_[queue_.issued()].stream = stream_;
        queue_[queue_.issued()].mark = mark;
        counters_.add(Counter::cuda_batches);
        if (!queued) {
            // A sticky error has stopped the marker too, and has been logged.
            fail(stream_->state_of(mark) == Stream::State::failed ? UCS_ERR_IO_ERROR
                                                                  : report(queued.error()));
        }
    }
    queue_.issue(queue_.unissued());
    batch_.clear();
    leases_.clear();
}

void TransferQueue::complete_after_all(uct_completion_t& done, uct::WorkKind kind)
{
    ZIPC_ASSERT(batch_.empty());
    queue_.post(kind, &done);
    queue_.issue(1);
}

bool TransferQueue::has_finished()
{
    if (queue_.completed() == queue_.issued()) {
        return false;
    }
    const WorkRequest& oldest = queue_[queue_.completed()];
    if (oldest.stream == nullptr) {
        return true;
    }
    if (oldest.stream->state_of(oldest.mark) == Stream::State::running) {
        oldest.stream->look_for_faults();
    }
    const Stream::State state = oldest.stream->state_of(oldest.mark);
    if (state == Stream::State::running) {
        return false;
    }
    if (state == Stream::State::failed) {
        oldest.stream->wait();  // Has the cause logged, once.
        fail(UCS_ERR_IO_ERROR);
    }
    oldest.stream->release_drained();
    return true;
}

void TransferQueue::complete_oldest()
{
    auto& oldest = queue_[queue_.completed()];
    // The owner may have reused memory whose key it revoked while the get was reading it.
    if (oldest.revocable != nullptr &&
        !std::all_of(oldest.revocable->read.begin(), oldest.revocable->read.end(),
                     std::mem_fn(&RemoteWindow::is_current))) {
        counters_.add(Counter::refused_operations);
        oldest.status = revoked_key().status;
        if (oldest.done == nullptr) {
            fail(oldest.status);
        }
    }
    queue_.fail(queue_.completed(), failure_);
    queue_.complete_oldest();
}

void TransferQueue::wait_for_all() noexcept
{
    for (uct::WorkIndex index = queue_.completed(); index != queue_.issued(); ++index) {
        const WorkRequest& work = queue_[index];
        if (work.stream != nullptr && work.stream->state_of(work.mark) == Stream::State::running) {
            work.stream->wait();
        }
    }
}

bool TransferQueue::arm(const std::shared_ptr<const Alarm>& alarm)
{
    submit();
    if (queue_.empty()) {
        return false;
    }
    const WorkRequest& oldest = queue_[queue_.completed()];
    return oldest.stream != nullptr &&
           oldest.stream->state_of(oldest.mark) == Stream::State::running &&
           oldest.stream->fire_when_idle(alarm);
}

}  // namespace zipc::cuda
