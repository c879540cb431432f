#include "host/mover.h"

#include "base/log.h"
#include "host/carrier.h"
#include "host/team.h"

namespace zipc::host {

ucs_status_t Mover::check(Target& target, std::size_t length)
{
    const Outcome admitted = length == 0 ? Done{} : access_.admit(target, length);
    return admitted ? UCS_OK : refuse(admitted.error(), target.window_id());
}

ucs_status_t Mover::check(Target& target, Bytes local)
{
    if (local.data == nullptr && local.size != 0) {
        return refuse(failure(UCS_ERR_INVALID_PARAM,
                              "a transfer of %zu bytes has a null local buffer; pass a valid one",
                              local.size));
    }
    return check(target, local.size);
}

ucs_status_t Mover::refuse(const Error& error, WindowId window)
{
    counters_.add(Counter::refused_operations);
    return owner_.report(error, window);
}

bool Mover::try_unshared_copy(Direction direction, Bytes local, Target target)
{
    const auto copy = [&](PeerMapping& mapping) {
        if (!mapping.prepare({target.address, local.size})) {
            return false;
        }
        std::byte* remote = mapping.local(target.address);
        const bool puts = direction == Direction::put;
        runtime_.copier.loop_for(local.size)(puts ? remote : local.data,
                                             {puts ? local.data : remote, local.size});
        counters_.add(mapped_bytes_of(direction), local.size);
        return true;
    };
    return local.size > max_plain_ && local.size < Team::least_shared &&
           !runtime_.copier.may_split(local.size) && local.data != nullptr &&
           with_mapping(target, local.size, copy);
}

std::optional<ucs_status_t> Mover::move(Direction direction, Bytes local, Target target)
{
    const Piece piece{local, target.address};
    const Carried carried =
        carry(direction, {&piece, 1}, RunLength::within_the_cache, *target.key, nullptr);
    if (carried.fault == 0) {
        count(direction, local.size, carried);
        return UCS_OK;
    }
    if (const ucs_status_t status = check(target, local.size); status != UCS_OK) {
        return status;
    }
    const Error error = owner_.explain(carried.fault, piece.range_there());
    if (carried.fault == EFAULT && owner_.memory() != nullptr) {
        return refuse(error, target.window_id());
    }
    if (is_shortage(carried.fault)) {
        runtime_.node->explain_fallback("taking the slower served path for now: " + error.text);
    }
    return std::nullopt;
}

bool Mover::apply(const Atomic& atomic, Target target, std::byte* result)
{
    const Pinner::Pin pin(pinner_, *target.key);
    if (pin.mapping() == nullptr || !pin.mapping()->prepare({target.address, atomic.width})) {
        return false;
    }
    atomic.apply(pin.mapping()->local(target.address), result);
    counters_.add(Counter::mapped_atomics);
    return true;
}

Mover::Carried Mover::carry(Direction direction, Pieces pieces, RunLength run, RemoteKey& key,
                            Team* team)
{
    const RemoteWindow& window = key.window();
    const Owner& owner = *window.owner();
    const Pinner::Pin pin(pinner_, key);
    // Time has passed since the check, if the pieces were held back or the owner was asked.
    if (!window.admits(owner.id(), window.key().range) || !window.is_current()) {
        return {Carried::no_path, 0};
    }
    order_accesses();
    const std::size_t length = pieces.length();
    Carrier carrier(direction, pieces, owner, pin.mapping(), runtime_.copier.loop_for(pieces, run),
                    Carrier::Here::trusted);
    if (team != nullptr) {
        team->copy(direction, pieces, run, window, std::ref(carrier));
    } else {
        runtime_.copier.in_parts(length, [&carrier](Part part) { carrier(part); });
    }
    counters_.add(Counter::kernel_calls, carrier.kernel_calls());
    // The owner revokes a key before it reuses the memory, so what was read before this look is
    // good.
    order_loads();
    if (direction == Direction::get && !window.is_current()) {
        return {Carried::no_path, 0};
    }
    return {carrier.fault(), pin.mapping() != nullptr ? carrier.kernel_bytes() : length};
}

void Mover::count(Direction direction, std::size_t length, Carried carried) noexcept
{
    counters_.add(mapped_bytes_of(direction), length - carried.kernel_bytes);
    counters_.add(
        direction == Direction::put ? Counter::kernel_put_bytes : Counter::kernel_get_bytes,
        carried.kernel_bytes);
}

}  // namespace zipc::host
