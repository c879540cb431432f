#include "host/am/am_sender.h"

#include "base/check.h"

#include <utility>

namespace zipc::host {

bool AmSender::try_to_grow_slots() noexcept
{
    return slots_per_lap_ == idle_slots && try_to_grow();
}

void AmSender::grow_or_end_bulk_lap() noexcept
{
    const auto receiver_lags = [this] {
        refresh();
        return next_bulk_ - consumed_.bulk >= window_ / 2;
    };
    if ((window_ >= tuning::usual_ring_window && !receiver_lags()) || !try_to_grow()) {
        next_bulk_ += MessageRing::bulk_lap - next_bulk_ % MessageRing::bulk_lap;
    }
    ZIPC_ASSERT(next_bulk_ % MessageRing::bulk_lap + MessageRing::max_long <= bulk_area_.size);
}

bool AmSender::try_to_grow() noexcept
{
    const std::size_t wanted = std::max(2 * window_, tuning::min_busy_ring_window);
    if (wanted + MessageRing::max_long > bulk_area_.size || !budget_.grant(*this, wanted)) {
        return false;
    }
    ZIPC_DEBUG("a message ring grows to %zu bytes", wanted);
    window_ = wanted;
    if (std::exchange(slots_per_lap_, MessageRing::slot_count) == idle_slots) {
        for (const MessageRing::Slot& slot : ring_.slots) {
            fault_in(slot.header);
        }
    }
    return true;
}

// Only while the ring is drained.
void AmSender::shrink() noexcept
{
    ZIPC_DEBUG("a message ring gives back %zu bytes", window_);
    window_ = tuning::idle_ring_window;
    slots_per_lap_ = idle_slots;
    next_bulk_ = round_up(next_bulk_, MessageRing::bulk_lap);
    discard_shared_pages(bulk_area_);
    discard_shared_pages({reinterpret_cast<std::byte*>(&ring_.slots[idle_slots]),
                          (MessageRing::slot_count - idle_slots) * sizeof(MessageRing::Slot)});
}

}  // namespace zipc::host
