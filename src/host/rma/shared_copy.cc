#include "host/rma/shared_copy.h"

namespace zipc::host {

bool SharedCopy::target_would_help() const noexcept
{
    return connection_.target_is_polling() && is_allowed();
}

bool SharedCopy::is_worth_offering(std::size_t length) const noexcept
{
    return length >= tuning::min_shared_copy &&
           (length >= tuning::always_offered ? is_allowed() : target_would_help());
}

void SharedCopy::copy(Direction direction, Pieces pieces, RunLength run, const Key& key,
                      const SplitJob::CopyPart& copy_part, Order order)
{
    length_ = pieces.length();
    const Helpers::Reservation helpers = runtime_.copier.reserve(length_);
    SharedCopyJob::Description description{};
    description.number = ++jobs_offered_;
    description.window = key.window;
    description.connection = key.connection;
    description.part_size = std::clamp(round_up(length_ / 8, 4 * KiB), tuning::min_shared_part,
                                       tuning::max_shared_part);
    description.workers = helpers.size() + 2;
    description.direction = direction;
    description.run = run;
    description.is_swap = order == Order::swap_first ? 1 : 0;
    SplitJob parts({length_, description.part_size}, description.workers, job().cursors, copy_part);
    parts.rewind();
    offer(description, pieces);
    if (order == Order::swap_first) {
        swap();
    }
    helpers.run(parts);
}

void SharedCopy::swap()
{
    const auto deadline = Clock::now() + tuning::poll_for_swap;
    while (!worker_.swap_with(connection_.peer().id(), length_) && Clock::now() < deadline) {
    }
}

void SharedCopy::offer(SharedCopyJob::Description description, Pieces pieces)
{
    SharedCopyJob& shared = job();
    Address lowest{UINT64_MAX};
    Address highest{};
    for (const Piece& piece : pieces.all()) {
        const Address local = address_of(piece.here.data);
        shared.entries[description.piece_count++] = {local, piece.range_there()};
        lowest = std::min(lowest, local);
        highest = std::max(highest, local + piece.here.size);
    }
    // The target copies faster through a mapping of the local side than through the kernel.
    description.buffer_range = {lowest, highest - lowest};
    description.buffer = runtime_.exports.allocation_name(description.buffer_range);
    shared.description = description;
    shared.has_failed.store(false, std::memory_order_relaxed);
    shared.copied.store(0, std::memory_order_relaxed);
    shared.offer.offer();
    connection_.announce_request();
}

// If the target dies while it copies a part, wait for its sockets to close: another of its threads
// may still write to our buffer.
SharedCopy::End SharedCopy::try_to_end() noexcept
{
    SharedCopyJob& shared = job();
    const Peer& target = connection_.peer();
    if (!shared.offer.try_withdraw()) {
        return target.is_alive() || !runtime_.process->has_exited(target.id()) ? End::not_yet
                                                                               : End::part_missing;
    }
    if (shared.has_failed) {
        return End::part_missing;
    }
    counters_.add(Counter::owner_bytes, std::min(shared.copied.load(), length_));
    return End::whole;
}

}  // namespace zipc::host
