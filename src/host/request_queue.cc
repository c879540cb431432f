#include "host/request_queue.h"

#include "base/log.h"
#include "copy/small_copy.h"

namespace zipc::host {

// A dying owner's last thread may still answer in a slot, so after the cut none is used again.
bool RequestQueue::may_publish(Ticket ticket)
{
    if (unlikely(is_cut_)) {
        ledger_.fail(ticket, UCS_ERR_CONNECTION_RESET);
        return false;
    }
    awaited_.resize(RequestRing::slot_count);
    return true;
}

void RequestQueue::move(Ticket ticket, Direction direction, Bytes local, Target target,
                        uct::Unpacker unpack)
{
    if (!may_publish(ticket)) {
        return;
    }
    if (local.size > RequestRing::max_inline) {
        const std::uint64_t start = bulk_start(local.size);
        const auto offset = static_cast<std::uint32_t>(start % RequestRing::bulk_size);
        std::memcpy(slot_at(sent_).bytes.data(), &offset, sizeof(offset));
        bulk_used_ = start + round_up(local.size, cache_line);
    }
    const bool puts = direction == Direction::put;
    const Awaited& awaited =
        note_awaited(ticket, puts ? RequestRing::Verb::put : RequestRing::Verb::get,
                     {target.address, local.size}, local.data, unpack);
    if (puts) {
        copy_small(data_of(sent_, awaited), {local.data, local.size});
    }
    publish(target);
    if (puts && ticket == Ticket::posted) {
        after_last_posted_put_ = sent_;
    }
}

void RequestQueue::put_revocably(Ticket ticket, Stretch& stretch)
{
    const Bytes local = stretch.local;
    const bool has_asked = pull_ && pull_->ticket == ticket;
    if (!has_asked && local.size > max_served_by_choice) {
        if (!make_room(0)) {
            return;
        }
        if (!may_publish(ticket)) {
            stretch.local = {};
            return;
        }
        const RequestRing::Pull pull{address_of(local.data), local.size};
        std::memcpy(slot_at(sent_).bytes.data(), &pull, sizeof(pull));
        pull_ = {ticket, sent_, UCS_INPROGRESS};
        note_awaited(ticket, RequestRing::Verb::pull, {stretch.target.address, local.size}, nullptr,
                     {});
        publish(stretch.target);
    } else if (has_asked && pull_->status == UCS_OK) {
        stretch.local = {};
    } else if (!has_asked || pull_->status != UCS_INPROGRESS) {
        move_what_fits(ticket, Direction::put, stretch);
    }
    if (stretch.local.size == 0) {
        pull_.reset();
    }
}

void RequestQueue::move_what_fits(Ticket ticket, Direction direction, Stretch& stretch)
{
    constexpr std::size_t longest_piece = 16 * KiB;  // So that both sides copy at once.
    while (stretch.local.size != 0) {
        const Bytes piece = stretch.local.slice(0, std::min(stretch.local.size, longest_piece));
        if (!make_room(piece.size)) {
            return;
        }
        // One line in the log is enough for an operation.
        if (ledger_.has_failed(ticket)) {
            stretch.local = {};
            return;
        }
        move(ticket, direction, piece, stretch.target);
        stretch.local = stretch.local.slice(piece.size, stretch.local.size - piece.size);
        stretch.target.address = stretch.target.address + piece.size;
    }
}

void RequestQueue::apply(Ticket ticket, const Atomic& atomic, Target target, std::byte* result)
{
    if (!may_publish(ticket)) {
        return;
    }
    std::memcpy(slot_at(sent_).bytes.data(), &atomic, sizeof(atomic));
    note_awaited(ticket, RequestRing::Verb::atomic, {target.address, atomic.width}, result, {});
    publish(target);
}

std::byte* RequestQueue::data_of(std::uint64_t position, const Awaited& awaited) const noexcept
{
    const std::size_t length = awaited.remote.length;
    const std::uint64_t start = awaited.bulk_end - round_up(length, cache_line);
    return length <= RequestRing::max_inline
               ? slot_at(position).bytes.data()
               : &line_.layout().requests.bulk[start % RequestRing::bulk_size];
}

void RequestQueue::publish(Target target)
{
    Awaited& awaited = awaited_[sent_ % RequestRing::slot_count];
    constexpr std::uint32_t length_bits = (1U << 24U) - 1;
    const Key& key = target.key->window().key();
    const bool has_connection = key.connection.id != WindowId::none;
    awaited.window = key.window.id;
    awaited.is_revocable = key.is_revocable;
    RequestRing::Slot& slot = slot_at(sent_);
    slot.request = {key.window.id, target.address, key.window.slot,
                    static_cast<std::uint32_t>(awaited.remote.length) & length_bits,
                    static_cast<std::uint8_t>(
                        raw(awaited.verb) | (has_connection ? RequestRing::with_connection : 0U))};
    if (unlikely(has_connection)) {
        slot.connection = key.connection;
    }
    slot.state.store({static_cast<std::uint32_t>(sent_ + 1), UCS_INPROGRESS},
                     std::memory_order_release);
    line_.ring();
    const bool was_idle = is_idle();
    ++sent_;
    if (unlikely(!line_.layout().watched.load(std::memory_order_relaxed))) {
        line_.summon(counters_);
    } else if (was_idle) {
        press();
    }
}

// Only for an owner that polls. That one may be waiting for us likewise, so this runs its errands.
template <typename Condition>
bool RequestQueue::spin_for(Clock::duration patience, const Condition& is_met)
{
    constexpr unsigned turns_per_look_at_clock = 16;
    const auto start = Clock::now();
    const bool is_worth_it = line_.owner_is_polling(start);
    for (unsigned turn = 1; collect(), !is_met(); ++turn) {
        if (!is_worth_it ||
            (turn % turns_per_look_at_clock == 0 && Clock::now() - start > patience)) {
            return false;
        }
        errands_.poll_briefly();
    }
    return true;
}

// The owner makes room sooner than UCP could queue the operation and try it again.
bool RequestQueue::wait_for_room(std::size_t length)
{
    collect();
    return has_room(length) ||
           spin_for(std::chrono::microseconds(30), [&] { return has_room(length); });
}

bool RequestQueue::wait_briefly()
{
    constexpr std::uint64_t a_few = 4;
    return is_idle() || (sent_ - collected_ <= a_few &&
                         spin_for(std::chrono::microseconds(2), [this] { return is_idle(); }));
}

bool RequestQueue::wait_for_all()
{
    return spin_for(std::chrono::microseconds(100), [this] { return is_idle(); });
}

void RequestQueue::press() noexcept
{
    if (!is_idle() && !line_.owner_is_polling()) {
        line_.summon(counters_);
    }
}

void RequestQueue::collect_some()
{
    // In this order, so that no answer from before the cut is missed.
    is_cut_ = line_.is_cut();
    for (; !is_idle(); ++collected_) {
        const RequestRing::State state = slot_at(collected_).state.load(std::memory_order_acquire);
        if (state.status == UCS_INPROGRESS) {
            break;
        }
        const Awaited& awaited = awaited_[collected_ % RequestRing::slot_count];
        bulk_freed_ = awaited.bulk_end;
        if (collected_ < disowned_) {
            continue;
        }
        const auto status = static_cast<ucs_status_t>(state.status);
        const bool is_pull = pull_ && pull_->position == collected_;
        if (unlikely(is_pull)) {
            pull_->status = status;
        }
        if (likely(status == UCS_OK)) {
            deliver(awaited, collected_);
        } else if (is_pull && status == UCS_ERR_UNREACHABLE) {
            node_.explain_fallback(
                "taking the slower served path: a peer cannot read this process's memory; allow "
                "process_vm_readv in Yama and seccomp, and keep the process dumpable");
        } else if (!ledger_.has_failed(awaited.ticket)) {
            counters_.add(Counter::refused_operations);
            has_revoked_put_ |= awaited.is_revocable && awaited.verb != RequestRing::Verb::get;
            ledger_.fail(awaited.ticket,
                         line_.owner().report(explain(status, awaited), awaited.window));
        }
    }
    if (unlikely(is_cut_)) {
        if (over() != sent_) {
            disown(line_.owner().report(line_.owner().departure()));
        }
        collected_ = sent_;
    }
    if (is_idle()) {
        bulk_used_ = bulk_freed_ = 0;  // The same few pages then serve again.
    }
}

void RequestQueue::deliver(const Awaited& awaited, std::uint64_t position)
{
    const std::size_t length = awaited.remote.length;
    if (awaited.verb == RequestRing::Verb::pull) {
        counters_.add(Counter::kernel_put_bytes, length);
        counters_.add(Counter::owner_bytes, length);
        return;
    }
    if (awaited.verb == RequestRing::Verb::put) {
        counters_.add(Counter::served_put_bytes, length);
        return;
    }
    const std::byte* data = data_of(position, awaited);
    if (awaited.unpack.callback != nullptr) {
        awaited.unpack({data, length});
    } else if (awaited.result != nullptr) {
        copy_small(awaited.result, {data, length});
    }
    if (awaited.verb == RequestRing::Verb::get) {
        counters_.add(Counter::served_get_bytes, length);
    } else {
        counters_.add(Counter::served_atomics);
    }
}

void RequestQueue::disown(ucs_status_t status) noexcept
{
    for (std::uint64_t position = over(); position < sent_; ++position) {
        const Ticket ticket = awaited_[position % RequestRing::slot_count].ticket;
        if (ticket != Ticket::posted) {
            slot_at(position).request.window = WindowId::none;
        }
        ledger_.fail(ticket, status);
    }
    disowned_ = sent_;
}

Error RequestQueue::explain(ucs_status_t status, const Awaited& awaited) const
{
    const Range remote = awaited.remote;
    const pid_t pid = line_.owner().link().pid();
    if (status == UCS_ERR_INVALID_ADDR) {
        return failure(status,
                       "%zu bytes at 0x%llx in pid %d are unmapped or protected; "
                       "keep them mapped until the operation ends",
                       remote.length, raw(remote.base), pid);
    }
    if (awaited.is_revocable) {
        return revoked_key();
    }
    return failure(UCS_ERR_INVALID_PARAM,
                   "a remote key is stale: pid %d deregistered or freed the %zu bytes at 0x%llx "
                   "during an operation on them; flush first",
                   pid, remote.length, raw(remote.base));
}

}  // namespace zipc::host
