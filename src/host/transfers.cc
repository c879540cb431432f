#include "host/transfers.h"

#include <thread>

namespace zipc::host {

Transfers::Transfers(Workbench& bench, Line line)
    : mover_(bench.runtime, bench.pinner, line.owner()),
      bench_(bench),
      line_(std::move(line)),
      requests_(*bench.runtime.node, line_, ledger_, mover_.counters(), bench.errands),
      group_(line_, mover_, ledger_, requests_, bench.pace)
{
}

// Clears the way for an operation that joins no group. False if it has to wait.
bool Transfers::make_way()
{
    group_.submit();
    group_.try_to_finish();
    return !group_.is_busy();
}

Transfers::Route Transfers::route_for(Direction direction, const RemoteWindow& window,
                                      std::size_t length, std::size_t max_served)
{
    if (!make_way()) {
        return Route::wait;
    }
    if (is_for_the_owner(direction, window)) {
        return Route::served;
    }
    if (!bench_.pinner.expects_mapping(window)) {
        if (length <= max_served && (!requests_.is_idle() || line_.owner_is_polling())) {
            return Route::served;
        }
        if (owner().memory() == nullptr) {
            explain_served_path();
            return Route::served;
        }
    }
    requests_.collect();
    return requests_.is_idle() ? Route::direct : Route::wait;
}

void Transfers::explain_served_path()
{
    if (likely(std::exchange(has_warned_, true))) {
        return;
    }
    // An owner that is exiting gets a line of its own.
    const Error reason = owner().explain(owner().shut_out_by());
    if (reason.status != UCS_ERR_CONNECTION_RESET) {
        bench_.runtime.node->explain_fallback("taking the slower served path: " + reason.text);
    }
}

ucs_status_t Transfers::move_short(Direction direction, Bytes local, Target target)
{
    if (const auto status = mover_.check(target, local); status != UCS_OK || local.size == 0) {
        return status;
    }
    const RemoteWindow& window = target.key->window();
    const bool puts = direction == Direction::put;
    const Route route = held_back_.empty()
                            ? route_for(direction, window, local.size,
                                        puts ? RequestQueue::max_served_by_choice : 0)
                            : Route::wait;
    if (route == Route::wait) {
        return UCS_ERR_NO_RESOURCE;
    }
    bench_.pinner.note_use(window, local.size);
    if (route == Route::direct) {
        if (const auto status = mover_.move(direction, local, target)) {
            return *status;
        }
    }
    if (!puts || local.size > RequestRing::max_length) {
        return serve_and_wait(direction, {local, target});
    }
    if (!requests_.make_room(local.size)) {
        return UCS_ERR_NO_RESOURCE;
    }
    requests_.move(Ticket::posted, direction, local, target);
    return UCS_OK;
}

ssize_t Transfers::put_packed(uct::Packer pack, Target target)
{
    // What has been packed must be taken, whatever its length.
    if (!held_back_.empty() || !make_way() || !requests_.make_room(Workbench::max_buffered)) {
        return UCS_ERR_NO_RESOURCE;
    }
    bench_.staging.resize(Workbench::max_buffered);
    const Bytes packed{bench_.staging.data(), pack(bench_.staging.data())};
    const ucs_status_t status = move_short(Direction::put, packed, target);
    if (status == UCS_ERR_NO_RESOURCE) {
        requests_.move(Ticket::posted, Direction::put, packed, target);
    } else if (status != UCS_OK) {
        return status;
    }
    return static_cast<ssize_t>(packed.size);
}

ucs_status_t Transfers::get_unpacked(uct::Unpacker unpack, std::size_t length, Target target,
                                     uct_completion_t* done)
{
    if (length > Workbench::max_buffered) {
        return mover_.refuse(
            failure(UCS_ERR_INVALID_PARAM,
                    "a buffered get of %zu bytes exceeds the limit of %zu; use zcopy", length,
                    Workbench::max_buffered));
    }
    if (const auto status = mover_.check(target, length); status != UCS_OK) {
        return status;
    }
    bench_.staging.resize(Workbench::max_buffered);
    const Bytes buffer{bench_.staging.data(), length};
    if (length == 0) {
        unpack({buffer.data, 0});
        return UCS_OK;
    }
    const RemoteWindow& window = target.key->window();
    const Route route = held_back_.empty() ? route_for(Direction::get, window, length,
                                                       RequestQueue::max_served_by_choice)
                                           : Route::wait;
    if (route == Route::wait || !requests_.make_room(length)) {
        return UCS_ERR_NO_RESOURCE;
    }
    bench_.pinner.note_use(window, length);
    if (const auto status =
            route == Route::direct ? mover_.move(Direction::get, buffer, target) : std::nullopt) {
        if (*status == UCS_OK) {
            unpack({buffer.data, length});
        }
        return *status;
    }
    requests_.move(ledger_.open(nullptr), Direction::get, {nullptr, length}, target, unpack);
    return end_if_lone(done);
}

ucs_status_t Transfers::apply(const Atomic& atomic, Target target, std::byte* result,
                              uct_completion_t* done)
{
    if (!atomic.is_valid_at(raw(target.address))) {
        return mover_.refuse(failure(UCS_ERR_INVALID_PARAM,
                                     "atomic operation %u on %u bytes at 0x%llx is unknown "
                                     "or misaligned; align the address to its width",
                                     atomic.operation, atomic.width, raw(target.address)));
    }
    if (const auto status = mover_.check(target, atomic.width); status != UCS_OK) {
        return status;
    }
    Pinner& pinner = bench_.pinner;
    const RemoteWindow& window = target.key->window();
    if (!held_back_.empty() || !make_way() || !requests_.make_room(0)) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (pinner.expects_mapping(window) && !is_for_the_owner(Direction::put, window)) {
        requests_.collect();
        if (!requests_.is_idle()) {
            return UCS_ERR_NO_RESOURCE;
        }
        if (mover_.apply(atomic, target, result)) {
            return UCS_OK;
        }
    }
    requests_.apply(result == nullptr ? Ticket::posted : ledger_.open(nullptr), atomic, target,
                    result);
    pinner.note_use(window, atomic.width);
    return result == nullptr ? UCS_OK : end_if_lone(done);
}

// The answer to a lone request comes sooner than UCP could get ready to wait for it. In a run,
// waiting would keep the requests from overlapping.
ucs_status_t Transfers::end_if_lone(uct_completion_t* done)
{
    if (bench_.pace.take_first_turn() && requests_.wait_briefly()) {
        return ledger_.close_newest();
    }
    ledger_.set_newest_completion(done);
    seal();
    return UCS_INPROGRESS;
}

ucs_status_t Transfers::move_zero_copy(Direction direction, std::vector<Stretch>& stretches,
                                       uct_completion_t* done, Timing timing)
{
    for (Stretch& stretch : stretches) {
        if (const auto status = mover_.check(stretch.target, stretch.local); status != UCS_OK) {
            return status;
        }
    }
    if (stretches.empty() || is_blocked()) {
        return stretches.empty() ? UCS_OK : UCS_ERR_NO_RESOURCE;
    }
    const Stretch& first = stretches.front();
    const Range written = CopyGroup::written_by(direction, first.local, first.target);
    const bool defers = timing == Timing::may_batch && !bench_.pace.repeats(written) &&
                        (group_.is_open() || (bench_.pace.is_in_a_run() && is_clear_to_batch()));
    const Company company = defers                 ? Company::run
                            : stretches.size() > 1 ? Company::siblings
                                                   : Company::none;
    const Ticket ticket = ledger_.open(nullptr);
    for (Stretch stretch : stretches) {
        bench_.pinner.note_use(stretch.target.key->window(), stretch.local.size);
        bench_.pace.lengthen_run(stretch.local.size);
        if (ledger_.has_failed(ticket)) {
            break;
        }
        if (held_back_.empty()) {
            take(ticket, direction, stretch, company);
        }
        if (stretch.local.size != 0) {
            held_back_.push_back({ticket, direction, stretch.local, stretch.target.address,
                                  std::make_shared<RemoteKey>(*stretch.target.key)});
        }
    }
    if (!defers) {
        group_.submit();
    }
    bench_.pace.note_copy(written);
    if (timing == Timing::may_batch && !group_.is_open()) {
        bench_.pace.note_end();
    }
    if (is_quiet() && (may_end_with_its_call(direction, done) || ledger_.has_failed(ticket))) {
        return ledger_.close_newest();
    }
    ledger_.set_newest_completion(done);
    seal();
    return UCS_INPROGRESS;
}

// A long run is faster in batches, which two cores copy once, than served piece by piece. So it
// waits for the answers to its first few pieces. Among other requests, pieces keep being served.
bool Transfers::is_clear_to_batch()
{
    constexpr unsigned long_run = 8;
    const bool follows_a_piece =
        std::exchange(sent_before_last_piece_, requests_.sent()) + 1 == requests_.sent();
    pieces_served_in_a_row_ = follows_a_piece ? pieces_served_in_a_row_ + 1 : 0;
    return requests_.is_idle() || (pieces_served_in_a_row_ >= long_run &&
                                   owner().memory() != nullptr && requests_.wait_for_all());
}

// On the mapped path, only the bulk loop or another core makes it pay.
bool Transfers::is_worth_gathering(const RemoteWindow& window, std::size_t length)
{
    return !bench_.pinner.expects_mapping(window) ||
           (bench_.pace.may_batch_mapped(length) &&
            (bench_.pace.run_length() == RunLength::past_the_cache ||
             (group_.team().is_willing() && line_.owner_is_polling()) ||
             bench_.runtime.copier.has_helpers()));
}

// Leaves in the stretch what has to wait.
void Transfers::take(Ticket ticket, Direction direction, Stretch& stretch, Company company)
{
    const RemoteWindow& window = stretch.target.key->window();
    if (group_.accepts(direction, stretch.local, stretch.target)) {
        group_.add(ticket, direction, std::exchange(stretch.local, {}), stretch.target);
        return;
    }
    if (group_.rewrites(direction, stretch.local, stretch.target)) {
        bench_.pace.note_rewrite();
    }
    const Route route = route_for(direction, window, stretch.local.size,
                                  company == Company::run ? 0 : RequestQueue::max_served_by_choice);
    if (route == Route::wait) {
        return;
    }
    if (route == Route::direct) {
        if ((company != Company::none && is_worth_gathering(window, stretch.local.size)) ||
            group_.team().is_worth_it(stretch.local.size)) {
            group_.add(ticket, direction, std::exchange(stretch.local, {}), stretch.target);
            return;
        }
        if (const auto status = mover_.move(direction, stretch.local, stretch.target)) {
            ledger_.fail(ticket, *status);
            stretch.local = {};
            return;
        }
    }
    if (is_for_the_owner(direction, window)) {
        requests_.put_revocably(ticket, stretch);
    } else {
        requests_.move_what_fits(ticket, direction, stretch);
    }
}

// For the short operations that must be done with their buffer when they return.
ucs_status_t Transfers::serve_and_wait(Direction direction, Stretch stretch)
{
    const Link::Timeout timeout = bench_.runtime.node->timeout();
    if (requests_.collect(); !requests_.is_idle()) {
        return UCS_ERR_NO_RESOURCE;
    }
    const Ticket ticket = ledger_.open(nullptr);
    auto deadline = Clock::now() + timeout;
    while (requests_.move_what_fits(ticket, direction, stretch),
           stretch.local.size != 0 || !requests_.is_idle()) {
        const std::uint64_t over = requests_.over();
        requests_.press();
        bench_.errands.poll_briefly();
        requests_.collect();
        if (requests_.over() != over) {
            deadline = Clock::now() + timeout;
        } else if (Clock::now() > deadline) {
            requests_.disown(mover_.refuse(owner().link().silence(timeout)));
            break;
        } else {
            std::this_thread::yield();
        }
    }
    return ledger_.close_newest();
}

void Transfers::advance()
{
    requests_.collect();
    if ((!group_.empty() || !held_back_.empty()) && make_way()) {
        release_held_back();
    }
    seal();
}

void Transfers::release_held_back()
{
    for (; !held_back_.empty(); held_back_.pop_front()) {
        HeldBack& held = held_back_.front();
        Stretch stretch{held.local, {held.remote, held.key.get()}};
        if (!ledger_.has_failed(held.ticket)) {
            take(held.ticket, held.direction, stretch, Company::siblings);
        } else {
            stretch.local = {};
        }
        if (stretch.local.size != 0) {
            held.local = stretch.local;
            held.remote = stretch.target.address;
            break;
        }
    }
    group_.submit();
}

void Transfers::cancel()
{
    for (const HeldBack& held : held_back_) {
        ledger_.fail(held.ticket, UCS_ERR_CANCELED);
    }
    held_back_.clear();
    advance();
    group_.abandon_leftovers();
    seal();
    requests_.disown(UCS_ERR_CANCELED);
}

void Transfers::seal() noexcept
{
    if (group_.empty() && held_back_.empty()) {
        ledger_.seal(requests_.sent());
    }
}

}  // namespace zipc::host
