#include "host/target/request_executor.h"

#include "base/log.h"
#include "base/own_memory.h"
#include "base/thread.h"
#include "copy/small_copy.h"
#include "host/common/atomics.h"
#include "host/common/tuning.h"

namespace zipc::host {
namespace {

using Verb = RequestRing::Verb;

template <typename T>
T argument_in(const RequestRing::Slot& slot) noexcept
{
    return copy_from_peer(*reinterpret_cast<const T*>(slot.bytes.data()));
}

// Carries out a run of requests, and checks a page only once for all of them.
class RequestRun {
public:
    RequestRun(const OwnWindows::Hold& hold, RequestRing& ring, Bytes wide_area)
        : hold_(hold), ring_(ring), wide_area_(wide_area)
    {
    }

    ucs_status_t carry_out(const RequestRing::Request& request, RequestRing::Slot& slot) noexcept
    {
        const Verb verb = request.verb();
        const std::optional<Bytes> target =
            hold_.bytes_in({request.slot, request.window}, {request.address, request.length});
        if (!target || target->size > RequestRing::max_length || verb > Verb::atomic) {
            return UCS_ERR_INVALID_PARAM;
        }
        if (!may_touch(*target, verb == Verb::get ? Access::read_only : Access::read_write)) {
            return UCS_ERR_INVALID_ADDR;
        }
        return verb == Verb::atomic ? apply_atomic(slot, *target) : copy(request, slot, *target);
    }

private:
    struct Checked {
        Range pages;
        Access access = Access::read_only;
    };

    // Checking page by page takes as long as the copy, so a long request asks about its mapping.
    bool may_touch(Bytes bytes, Access access) noexcept
    {
        constexpr std::size_t page = 4 * KiB;
        const Range range{address_of(bytes.data), bytes.size};
        const auto covers = [&](const Checked& known) {
            return known.pages.contains(range) &&
                   (access == known.access || access == Access::read_only);
        };
        if (range.length == 0 || std::any_of(checked_.begin(), checked_.end(), covers)) {
            return true;
        }
        Checked found{bytes.size > page ? hold_.map().anonymous_area_at(range.base) : Range{},
                      Access::read_write};
        if (!covers(found)) {
            if (!is_accessible(bytes, access)) {
                return false;
            }
            const Address first{raw(range.base) / page * page};
            found = {{first, round_up(range.end() - first, page)}, access};
        }
        checked_[checks_++ % checked_.size()] = found;
        return true;
    }

    static ucs_status_t apply_atomic(RequestRing::Slot& slot, Bytes target) noexcept
    {
        const auto atomic = argument_in<Atomic>(slot);
        if (atomic.width != target.size || !atomic.is_valid_at(raw(address_of(target.data)))) {
            return UCS_ERR_INVALID_PARAM;
        }
        atomic.apply(target.data, slot.bytes.data());
        return UCS_OK;
    }

    ucs_status_t copy(const RequestRing::Request& request, RequestRing::Slot& slot,
                      Bytes target) noexcept
    {
        std::byte* data = slot.bytes.data();
        if (target.size > RequestRing::max_inline) {
            const auto offset = argument_in<std::uint32_t>(slot);
            const bool is_wide = offset >= RequestRing::bulk_size;
            const Bytes area = is_wide ? wide_area_ : Bytes{ring_.bulk.data(), ring_.bulk.size()};
            const std::size_t start = is_wide ? offset - RequestRing::bulk_size : offset;
            if (start + target.size > area.size) {
                return UCS_ERR_INVALID_PARAM;
            }
            data = area.data + start;
        }
        if (request.verb() == Verb::put) {
            order_accesses();
            copy_small(target.data, {data, target.size});
        } else {
            const CopyFunction stream =
                unlikely(request.has_far_reader()) ? copy_function_for_far_reader() : nullptr;
            stream != nullptr ? stream(data, {target.data, target.size})
                              : copy_small(data, {target.data, target.size});
            order_loads();
        }
        return UCS_OK;
    }

    const OwnWindows::Hold& hold_;
    RequestRing& ring_;
    const Bytes wide_area_;
    std::array<Checked, 4> checked_;  // Enough for a lock, data and a flag.
    unsigned checks_ = 0;
};

}  // namespace

// UCS_INPROGRESS if more is left, and UCS_ERR_UNREACHABLE if the initiator has to send the bytes.
ucs_status_t RequestExecutor::pull_chunk(const OwnWindows::Hold& hold,
                                         const RequestRing::Request& request,
                                         RequestRing::Pull pull) noexcept
{
    const std::size_t offset = pulled_;
    const auto target =
        hold.bytes_in({request.slot, request.window}, {request.address, pull.length});
    if (!target || offset >= pull.length) {
        return UCS_ERR_INVALID_PARAM;
    }
    if (offset == 0 && initiator_.probe() != 0) {
        return UCS_ERR_UNREACHABLE;
    }
    const Bytes chunk = target->slice(offset, std::min(tuning::pulled_chunk, pull.length - offset));
    ProcessMemory::Gather gather(initiator_, Direction::get);
    gather.add({chunk, pull.source + offset});
    if (const int code = gather.finish(); code != 0) {
        return code == EFAULT ? UCS_ERR_INVALID_ADDR : UCS_ERR_UNREACHABLE;
    }
    pulled_ = offset + chunk.size;
    return pulled_ < pull.length ? UCS_INPROGRESS : UCS_OK;
}

std::size_t RequestExecutor::serve(OwnWindows& windows, std::size_t budget,
                                   const std::function<bool()>& await_next)
{
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) {
        return 0;
    }
    const OwnWindows::Hold hold(windows);
    RequestRun run(hold, ring_, wide_area_);
    std::size_t weight = 0;
    while (weight < budget) {
        const bool is_in_a_stream = has_request();
        if (!is_in_a_stream && !(await_next && await_next())) {
            break;
        }
        const std::uint32_t position = served_.load(std::memory_order_relaxed);
        RequestRing::Slot& slot = ring_.slot_at(position);
        // Only in a stream: behind a lone request, the look would delay its response.
        if (weight != 0 && is_in_a_stream) {
            const RequestRing::Request next = copy_from_peer(ring_.slot_at(position + 1).request);
            fetch_ends(reinterpret_cast<std::byte*>(raw(next.address)), next.length);
            __builtin_prefetch(&ring_.slot_at(position + 2));
        }
        const RequestRing::Request request = copy_from_peer(slot.request);
        const bool is_pull = unlikely(request.verb() == Verb::pull);
        const ucs_status_t status =
            unlikely(request.has_connection()) && !hold.lists(copy_from_peer(slot.connection))
                ? UCS_ERR_INVALID_PARAM
            : is_pull ? pull_chunk(hold, request, argument_in<RequestRing::Pull>(slot))
                      : run.carry_out(request, slot);
        if (status != UCS_INPROGRESS) {
            pulled_ = 0;
            slot.state.store({position + 1, status}, std::memory_order_release);
            served_.store(position + 1, std::memory_order_relaxed);
        }
        ZIPC_TRACE("served verb %llu on %u bytes at 0x%llx: status %d", raw(request.verb()),
                   unsigned{request.length}, raw(request.address), status);
        weight += is_pull ? tuning::pulled_chunk
                          : std::max<std::size_t>(request.length, tuning::min_request_weight);
    }
    return weight;
}

}  // namespace zipc::host
