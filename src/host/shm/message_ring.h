#pragma once

#include "host/shm/worker_segment.h"

namespace zipc::host {

// Active messages from one endpoint. With one writer and one reader it needs no locked instruction,
// and a sender that dies in the middle of a message blocks nobody.
//
// Every message takes a slot. A short one lies in the slot itself, and a long one in the
// connection's bulk area. The sender may end a lap of either early, so that a ring with little
// traffic touches only its first pages. Positions count as if every lap had been a full one.
struct MessageRing {
    static constexpr std::uint32_t slot_count = 256;
    static constexpr std::uint32_t max_short = 120;
    static constexpr std::uint32_t max_long = 16 * KiB + 64;  // Leaves room for UCP's headers.
    static constexpr std::uint32_t bulk_lap = 4 * MiB;        // More than any bulk area holds.

    // From the lowest bit: 16 of length, 8 of id, 1 that ends the lap, and one more than the lap's
    // number. So a slot that is all zeros, or left from an earlier lap, holds no message.
    class Header {
    public:
        Header() = default;
        Header(std::uint64_t position, std::size_t length, std::uint8_t id, bool ends_lap) noexcept
            : bits_(lap_bits(position) | (ends_lap ? end_of_lap : 0) | std::uint64_t{id} << 16U |
                    length)
        {
        }

        [[nodiscard]] bool is_for(std::uint64_t position) const noexcept
        {
            return (bits_ ^ lap_bits(position)) >> lap_shift == 0;
        }
        [[nodiscard]] std::size_t length() const noexcept { return bits_ & UINT16_MAX; }
        [[nodiscard]] std::uint8_t id() const noexcept { return bits_ >> 16U & UINT8_MAX; }
        [[nodiscard]] std::uint64_t position_after(std::uint64_t position) const noexcept
        {
            return (position | ((bits_ & end_of_lap) != 0 ? slot_count - 1 : 0)) + 1;
        }

    private:
        static constexpr std::uint64_t end_of_lap = 1U << 24U;
        static constexpr unsigned lap_shift = 25;

        static constexpr std::uint64_t lap_bits(std::uint64_t position) noexcept
        {
            return (position / slot_count + 1) << lap_shift;
        }

        std::uint64_t bits_;
    };

    // What the slot of a long message holds: its position in the bulk area, and that of the next.
    struct BulkPlace {
        std::uint32_t start;
        std::uint32_t next;
    };

    struct alignas(line_pair) Slot {
        std::atomic<Header> header;
        std::array<std::byte, max_short> bytes;
    };

    // The low bits of the positions that the receiver will read next.
    struct Consumed {
        std::uint32_t slot;
        std::uint32_t bulk;
    };

    Slot& slot_at(std::uint64_t position) noexcept { return slots[position % slot_count]; }

    alignas(line_pair) std::atomic<Consumed> consumed;
    std::array<Slot, slot_count> slots;
};
static_assert(sizeof(MessageRing::Slot) == line_pair &&
              std::atomic<MessageRing::Header>::is_always_lock_free &&
              std::atomic<MessageRing::Consumed>::is_always_lock_free);

}  // namespace zipc::host
