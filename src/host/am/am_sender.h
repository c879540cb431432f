#pragma once

#include "host/am/ring_budget.h"
#include "host/shm/connection_layout.h"
#include "uct/objects.h"

namespace zipc::host {

// Writes messages into one connection's ring.
class AmSender {
public:
    // Until the ring is busy, it uses only the slots in the connection's first page.
    static constexpr std::uint32_t idle_slots =
        (4 * KiB - offsetof(ConnectionLayout, messages.slots)) / sizeof(MessageRing::Slot);

    AmSender(MessageRing& ring, Bytes bulk_area, RingBudget& budget) noexcept
        : ring_(ring), bulk_area_(bulk_area), budget_(budget)
    {
    }
    AmSender(const AmSender&) = delete;
    AmSender& operator=(const AmSender&) = delete;
    ~AmSender() { budget_.forget(*this); }

    [[nodiscard]] bool has_room_for_short() noexcept
    {
        const auto fits = [this] { return slots_in_use() < MessageRing::slot_count; };
        return likely(fits()) || (refresh(), fits());
    }

    [[nodiscard]] bool has_room_for_long() noexcept
    {
        const auto fits = [this] {
            return next_bulk_ - consumed_.bulk <= MessageRing::bulk_lap - MessageRing::max_long;
        };
        return has_room_for_short() && (likely(fits()) || is_drained() || fits());
    }

    // Where to write the next message, which publish() then hands over.
    [[nodiscard]] std::byte* short_space() noexcept
    {
        return ring_.slot_at(next_slot_).bytes.data();
    }
    [[nodiscard]] std::byte* long_space() const noexcept
    {
        return bulk_area_.data + next_bulk_ % MessageRing::bulk_lap;
    }

    void publish(uct::AmId id, std::size_t length) noexcept
    {
        if (length > MessageRing::max_short) {
            place_in_bulk(length);
        }
        const bool ends_lap =
            unlikely(next_slot_ % MessageRing::slot_count + 1 >= slots_per_lap_) &&
            !try_to_grow_slots();
        const MessageRing::Header header(next_slot_, length, raw(id), ends_lap);
        ring_.slot_at(next_slot_).header.store(header, std::memory_order_release);
        next_slot_ = header.position_after(next_slot_);
    }

    // Whether the receiver is done with the messages that were sent before position() gave this.
    enum class Position : std::uint64_t {};
    [[nodiscard]] Position position() const noexcept { return Position{next_slot_}; }
    [[nodiscard]] bool has_handled(Position position) noexcept
    {
        const auto is_done = [&] { return slots_in_use() <= next_slot_ - raw(position); };
        return is_done() || (refresh(), is_done());
    }
    [[nodiscard]] bool is_drained() noexcept { return has_handled(position()); }

    // How much of the bulk area is in use.
    [[nodiscard]] std::size_t window() const noexcept { return window_; }

private:
    friend RingBudget;

    [[nodiscard]] std::uint32_t slots_in_use() const noexcept
    {
        return static_cast<std::uint32_t>(next_slot_) - consumed_.slot;
    }
    void refresh() noexcept { consumed_ = ring_.consumed.load(std::memory_order_acquire); }

    // It varies, so that no buffer always meets the slow case that copy/loops.cc describes.
    [[nodiscard]] std::size_t offset_in_page() const noexcept
    {
        constexpr std::size_t offsets = 15;
        return (1 + next_slot_ % offsets) * cache_line;
    }

    void place_in_bulk(std::size_t length) noexcept
    {
        const std::uint32_t start = next_bulk_;
        next_bulk_ = window_ >= tuning::min_window_for_gaps
                         ? round_up(start + length, 4 * KiB) + offset_in_page()
                         : start + round_up(length, cache_line);
        if (unlikely(next_bulk_ % MessageRing::bulk_lap >= window_)) {
            grow_or_end_bulk_lap();
        }
        const MessageRing::BulkPlace place{start, next_bulk_};
        std::memcpy(short_space(), &place, sizeof(place));
    }

    [[gnu::noinline]] bool try_to_grow_slots() noexcept;
    [[gnu::noinline]] void grow_or_end_bulk_lap() noexcept;
    bool try_to_grow() noexcept;
    void shrink() noexcept;

    MessageRing& ring_;
    const Bytes bulk_area_;
    std::uint64_t next_slot_ = 0;
    std::uint32_t next_bulk_ = 0;
    MessageRing::Consumed consumed_{};
    std::uint32_t slots_per_lap_ = idle_slots;
    std::size_t window_ = tuning::idle_ring_window;

    RingBudget& budget_;
    Position position_at_last_review_{};
    std::uint64_t refused_in_period_ = 0;  // One of the budget's.
};

}  // namespace zipc::host
