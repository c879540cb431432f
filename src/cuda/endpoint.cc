#include "cuda/endpoint.h"

namespace zipc::cuda {

Result<std::unique_ptr<Endpoint>> Endpoint::connect(Iface& iface, const IfaceAddress& peer)
{
    auto owner = iface.process().peer(peer);
    if (!owner) {
        return owner.error();
    }
    return std::unique_ptr<Endpoint>(new Endpoint(iface, peer, std::move(*owner)));
}

Endpoint::~Endpoint()
{
    guarded([this] {
        transfers_.submit();
        transfers_.wait_for_all();
        while (transfers_.has_finished()) {
            transfers_.complete_oldest();
        }
    });
}

ucs_status_t Endpoint::post_vector(Direction direction, uct::IoVector local, Target target,
                                   uct_completion_t* done)
{
    const auto for_each_piece = [&](const auto& visit) {
        return local.for_each_piece([&](Bytes piece, std::size_t offset, uct_mem_h handle) {
            return visit(piece, handle, Target{target.address + offset, target.key});
        });
    };
    return post(direction, for_each_piece, done);
}

// The local side is checked too: a copy that faults takes the whole context with it.
ucs_status_t Endpoint::admit(Range local, Window* registration, Target target)
{
    if (transfers_.failure() != UCS_OK) {
        return transfers_.failure();
    }
    if (const Outcome admitted = access_.admit(target, local.length); !admitted) {
        check_peer();
        return refuse(admitted.error(), target.window_id());
    }
    const auto residence =
        registration != nullptr ? registration->residence(local) : residence_of(local);
    if (!residence) {
        return refuse(residence.error());
    }
    if (!residence->range.contains(local)) {
        return refuse(failure(
            UCS_ERR_INVALID_ADDR,
            "the local buffer of %zu bytes at 0x%llx is out of bounds: its memory "
            "is %zu bytes at 0x%llx; check its length and its handle",
            local.length, raw(local.base), residence->range.length, raw(residence->range.base)));
    }
    pieces_.push_back({local, *residence, target});
    return UCS_OK;
}

ucs_status_t Endpoint::post_admitted(Direction direction, uct_completion_t* done)
{
    pending_.finish_running_request();
    progress_link_.join();
    const Outcome posted = transfers_.post(direction, pieces_, done);
    return posted ? UCS_INPROGRESS : refuse(posted.error(), pieces_.front().target.window_id());
}

ucs_status_t Endpoint::complete_from_progress(uct_completion_t& done)
{
    transfers_.submit();
    transfers_.complete_after_all(done, uct::WorkKind::operation);
    progress_link_.join();
    return UCS_INPROGRESS;
}

ucs_status_t Endpoint::refuse(const Error& error, WindowId window)
{
    counters_.add(Counter::refused_operations);
    return owner_->report(error, window);
}

bool Endpoint::is_ready() noexcept
{
    fenced_ = fenced_ && !transfers_.is_idle();
    return !fenced_ && !transfers_.is_full();
}

ucs_status_t Endpoint::flush(uct::FlushKind kind, uct_completion_t* done)
{
    const bool cancels = kind == uct::FlushKind::cancel;
    transfers_.submit();
    if (!cancels && pending_.blocks_new_work()) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (transfers_.is_idle()) {
        return cancels ? UCS_OK : transfers_.failure();
    }
    if (done != nullptr) {
        transfers_.complete_after_all(*done, uct::WorkKind::flush);
    }
    return UCS_INPROGRESS;
}

ucs_status_t Endpoint::fence()
{
    pending_.note_fence();
    hold_later_operations();
    return UCS_OK;
}

void Endpoint::hold_later_operations()
{
    transfers_.submit();
    fenced_ = true;
}

void Endpoint::check_peer() noexcept
{
    if (!owner_->is_alive()) {
        transfers_.fail(UCS_ERR_CONNECTION_RESET);
        progress_link_.join();
    }
}

unsigned Endpoint::resume()
{
    constexpr unsigned max_completions = 256;
    const auto& waiting = iface_.progress_list();
    const bool was_busy = !transfers_.is_idle();
    transfers_.submit();
    unsigned events = 0;
    for (; events < max_completions && transfers_.has_finished(); ++events) {
        transfers_.complete_oldest();
        if (!waiting.visited_survives()) {
            return events + 1;
        }
    }
    // Becoming idle is an event for whoever polls a flush, though no completion was asked for.
    events += was_busy && transfers_.is_idle() ? 1 : 0;
    if (transfers_.failure() != UCS_OK && transfers_.is_idle() &&
        !std::exchange(failure_told_, true)) {
        call_error_handler(transfers_.failure());
        return events + 1;
    }
    const auto run =
        pending_.run([this] { return is_ready(); }, [this] { hold_later_operations(); });
    if (run && pending_.empty() && transfers_.is_idle() &&
        (transfers_.failure() == UCS_OK || failure_told_)) {
        progress_link_.leave();
    }
    return events + (run ? run->turns : 1);
}

bool Endpoint::arm(const std::shared_ptr<const Alarm>& alarm)
{
    return transfers_.arm(alarm) && (pending_.empty() || !is_ready());
}

}  // namespace zipc::cuda
