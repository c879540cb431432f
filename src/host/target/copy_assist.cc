#include "host/target/copy_assist.h"

#include "base/log.h"
#include "host/mem/chunk_copier.h"

namespace zipc::host {

std::size_t CopyAssist::assist(Runtime& runtime, std::size_t budget)
{
    if (!job_.offer.try_take()) {
        return 0;
    }
    Turn turn = Turn::failed;
    std::size_t copied = 0;
    guarded([&] { turn = copy_parts(runtime, budget, copied); });
    if (turn == Turn::failed) {
        job_.has_failed = true;
    }
    turn == Turn::more_to_do ? job_.offer.give_back() : job_.offer.finish();
    ZIPC_TRACE("copied %zu bytes of a peer's transfer", copied);
    return copied;
}

CopyAssist::Turn CopyAssist::copy_parts(Runtime& runtime, std::size_t budget, std::size_t& copied)
{
    if (!can_reach_initiator(runtime) || !read_job(runtime)) {
        return Turn::finished;
    }
    const std::optional<Imports::Lease> lease = buffer_ && !runtime.importer.has_failed(*buffer_)
                                                    ? runtime.importer.try_map(*buffer_)
                                                    : std::nullopt;
    const OwnWindows::Hold hold(runtime.own_windows);
    if (!hold.bytes_in(description_.window, window_range_) ||
        (description_.connection.id != WindowId::none && !hold.lists(description_.connection))) {
        return Turn::finished;
    }
    const Pieces pieces(pieces_.data(), pieces_.size());
    const CopyFunction stream =
        description_.is_swap != 0 ? copy_function_for_far_reader() : nullptr;
    ChunkCopier copier(
        opposite(description_.direction), pieces, *initiator_, lease ? &**lease : nullptr,
        stream != nullptr ? stream : runtime.copier.loop_for(pieces, description_.run),
        is_allocated_ ? ChunkCopier::LocalCheck::first_byte : ChunkCopier::LocalCheck::whole);
    const SplitJob::CopyPart copy_part = std::ref(copier);
    SplitJob parts({pieces.length(), description_.part_size}, description_.workers, job_.cursors,
                   copy_part);
    copied = parts.work(description_.workers - 1, budget);
    job_.copied += copied;
    if (copier.fault() != 0) {
        job_.is_declined = copier.fault() != EFAULT && !is_shortage(copier.fault());
        return Turn::failed;
    }
    return copied < budget ? Turn::finished : Turn::more_to_do;
}

// Progress must not wait for the initiator, so this never asks it for its table.
bool CopyAssist::can_reach_initiator(Runtime& runtime)
{
    if (!initiator_ && runtime.settings.owner_parts) {
        initiator_ = runtime.process->try_peer(address_);
    }
    if (!runtime.settings.owner_parts || (initiator_ && initiator_->memory() == nullptr)) {
        job_.is_declined = !initiator_ || !is_shortage(initiator_->shut_out_by());
        return false;
    }
    return initiator_ && initiator_->is_alive();
}

bool CopyAssist::read_job(Runtime& runtime)
{
    constexpr std::size_t largest_part = MiB;
    const SharedCopyJob::Description job = copy_from_peer(job_.description);
    if (job.number == description_.number) {
        return !pieces_.empty();
    }
    description_ = job;
    pieces_.clear();
    buffer_.reset();
    const auto window = runtime.process->table().read(job.window);
    if (!window || job.piece_count > job_.entries.size() || job.direction > Direction::get ||
        job.part_size - 1 >= largest_part || job.workers < 2) {
        return false;
    }
    window_range_ = window->range;
    is_allocated_ = window->backing != WindowId::none;
    bool in_buffer = job.buffer.id != WindowId::none;
    std::size_t offset = 0;
    for (const auto& shared :
         Span<const SharedCopyJob::Entry>{job_.entries.data(), job.piece_count}) {
        const auto [there, here] = copy_from_peer(shared);
        if (here.length == 0 || !window_range_.contains(here) ||
            here.length > SIZE_MAX / 2 - offset) {
            pieces_.clear();
            return false;
        }
        in_buffer = in_buffer && job.buffer_range.contains({there, here.length});
        pieces_.push_back(
            {{reinterpret_cast<std::byte*>(raw(here.base)), here.length}, there, offset});
        offset += here.length;
    }
    if (in_buffer) {
        auto buffer = RemoteWindow::open(
            initiator_, {MemoryKind::host, initiator_->id(), job.buffer, job.buffer_range});
        if (buffer && buffer->has_backing()) {
            buffer_ = std::move(*buffer);
        }
    }
    return !pieces_.empty();
}

}  // namespace zipc::host
