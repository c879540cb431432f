#include "host/team.h"

namespace zipc::host {
namespace {

// An owner that starts to poll in the middle of a copy this long is still of use.
constexpr std::size_t always_offered = 8 * MiB;

// Small parts let both sides end together, and large ones save system calls.
std::size_t part_size_for(std::size_t length) noexcept
{
    return std::clamp(round_up(length / 8, 4 * KiB), 64 * KiB, 256 * KiB);
}

}  // namespace

bool Team::is_worth_it(std::size_t length) const noexcept
{
    return length >= least_shared && is_willing() &&
           (length >= always_offered || line_.owner_is_polling());
}

void Team::copy(Direction direction, Pieces pieces, RunLength run, const RemoteWindow& window,
                const SplitJob::CopyPart& copy_part)
{
    length_ = pieces.length();
    const Helpers::Crew crew = runtime_.copier.enlist(length_);
    Board::Job job{};
    job.number = ++jobs_posted_;
    job.window = window.key().window;
    job.connection = window.key().connection;
    job.part_size = part_size_for(length_);
    job.workers = crew.size() + 2;
    job.direction = direction;
    job.run = run;
    SplitJob parts({length_, job.part_size}, job.workers, board().cursors, copy_part);
    parts.rewind();
    post(job, pieces);
    crew.run(parts);
}

void Team::post(Board::Job job, Pieces pieces)
{
    Board& shared = board();
    Address lowest{UINT64_MAX};
    Address highest{};
    for (const Piece& piece : pieces.all()) {
        const Address local = address_of(piece.here.data);
        shared.entries[job.piece_count++] = {local, piece.range_there()};
        lowest = std::min(lowest, local);
        highest = std::max(highest, local + piece.here.size);
    }
    // The owner copies faster through a mapping of the local side than through the kernel.
    job.buffer_range = {lowest, highest - lowest};
    job.buffer = runtime_.exports.allocation_name(job.buffer_range);
    shared.job = job;
    shared.spoiled.store(false, std::memory_order_relaxed);
    shared.copied.store(0, std::memory_order_relaxed);
    shared.seat.store(Board::Seat::offered, std::memory_order_release);
    is_out_ = true;
    line_.ring();
}

bool Team::try_to_dismiss() noexcept
{
    Board& shared = board();
    Board::Seat seat = shared.seat;
    if (seat == Board::Seat::offered &&
        shared.seat.compare_exchange_strong(seat, Board::Seat::empty)) {
        seat = Board::Seat::empty;
    }
    // Not the lifeline alone: of a dying process's threads, the service thread may be the first to
    // go, while another still writes to our buffer. The socket closes after the last.
    const Owner& owner = line_.owner();
    if (seat != Board::Seat::empty && (owner.link().is_open() || owner.is_alive())) {
        return false;
    }
    is_out_ = false;
    is_spoiled_ = seat != Board::Seat::empty || shared.spoiled;
    if (!is_spoiled_) {
        counters_.add(Counter::owner_bytes, std::min(shared.copied.load(), length_));
    }
    return true;
}

}  // namespace zipc::host
