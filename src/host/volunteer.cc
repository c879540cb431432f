#include "host/volunteer.h"

#include "base/log.h"
#include "host/carrier.h"
#include "host/runtime.h"

namespace zipc::host {
namespace {

using namespace std::chrono_literals;

// The application is inside progress, and did not ask for this work.
constexpr std::size_t bytes_per_turn = 512 * KiB;
constexpr auto patience = 20ms;
constexpr auto pause_after_silence = 1s;

constexpr std::size_t largest_part = MiB;

}  // namespace

void Volunteer::lend_a_hand(Runtime& runtime, const Client& client)
{
    Board& board = client.layout().board;
    auto offered = Board::Seat::offered;
    if (!board.seat.compare_exchange_strong(offered, Board::Seat::taken)) {
        return;
    }
    Turn turn = Turn::spoiled;
    guarded([&] { turn = take_parts(runtime, client); });
    if (turn == Turn::spoiled) {
        board.spoiled = true;
    }
    board.seat = turn == Turn::more_to_do ? Board::Seat::offered : Board::Seat::empty;
}

Volunteer::Turn Volunteer::take_parts(Runtime& runtime, const Client& client)
{
    Board& board = client.layout().board;
    if (!meet(runtime, client) || !read_job(runtime, client)) {
        return Turn::finished;
    }
    std::optional<Imports::Lease> lease;
    if (buffer_ && !initiator_->link().is_stalled()) {
        if (auto mapped = runtime.map(*buffer_, patience)) {
            lease = std::move(*mapped);
        }
    }
    const OwnWindows::Hold hold(runtime.own_windows);
    if (!hold.bytes_in(job_.window, span_) ||
        (job_.connection.id != WindowId::none && !hold.lists(job_.connection))) {
        return Turn::finished;
    }
    const Pieces pieces(pieces_.data(), pieces_.size());
    Carrier carrier(opposite(job_.direction), pieces, *initiator_, lease ? &**lease : nullptr,
                    runtime.copier.loop_for(pieces, job_.run),
                    is_allocated_ ? Carrier::Here::allocated : Carrier::Here::doubtful);
    const SplitJob::CopyPart copy_part = std::ref(carrier);
    SplitJob job({pieces.length(), job_.part_size}, job_.workers, board.cursors, copy_part);
    const std::size_t copied = job.work(job_.workers - 1, bytes_per_turn);
    board.copied += copied;
    if (carrier.fault() != 0) {
        board.unwilling = carrier.fault() != EFAULT && !is_shortage(carrier.fault());
        return Turn::spoiled;
    }
    return copied < bytes_per_turn ? Turn::finished : Turn::more_to_do;
}

// Whether this process has proved that it can reach the initiator's memory.
bool Volunteer::meet(Runtime& runtime, const Client& client)
{
    if (!initiator_ && runtime.settings.owner_parts && Clock::now() >= next_attempt_) {
        next_attempt_ = Clock::now() + pause_after_silence;
        if (auto met = runtime.node->owner(client.initiator(), patience)) {
            initiator_ = std::move(*met);
        }
    }
    if (!runtime.settings.owner_parts || (initiator_ && initiator_->memory() == nullptr)) {
        client.layout().board.unwilling = !initiator_ || !is_shortage(initiator_->shut_out_by());
        return false;
    }
    return initiator_ && initiator_->is_alive();
}

bool Volunteer::read_job(Runtime& runtime, const Client& client)
{
    const Board& board = client.layout().board;
    const Board::Job job = copy_from_peer(board.job);
    if (job.number == job_.number) {
        return !pieces_.empty();
    }
    job_ = job;
    pieces_.clear();
    buffer_.reset();
    const auto window = runtime.node->table().read(job.window);
    if (!window || job.piece_count > board.entries.size() || job.direction > Direction::get ||
        job.part_size - 1 >= largest_part || job.workers < 2) {
        return false;
    }
    span_ = window->range;
    is_allocated_ = window->backing != WindowId::none;
    bool in_buffer = job.buffer.id != WindowId::none;
    std::size_t offset = 0;
    for (const auto& shared : Span<const Board::Entry>{board.entries.data(), job.piece_count}) {
        const auto [there, here] = copy_from_peer(shared);
        if (here.length == 0 || !span_.contains(here) || here.length > SIZE_MAX / 2 - offset) {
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
