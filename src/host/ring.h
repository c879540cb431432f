#pragma once

#include "base/bytes.h"
#include "uct/objects.h"

#include <array>
#include <atomic>
#include <cstring>

namespace zipc::host {

// The shared memory between one sending endpoint and one receiving interface. With one writer and
// one reader it needs no locked instruction, and a sender that dies mid-message blocks nobody.
//
// Every message takes a slot. A short one lies in the slot itself; a long one lies in `bulk`, at a
// place that both sides work out alike. Positions count up and wrap with their 32 bits.
struct RingLayout {
    static constexpr std::uint32_t slot_count = 256;
    static constexpr std::uint32_t bulk_size = 256 * KiB;
    static constexpr std::uint32_t max_short = 120;
    static constexpr std::uint32_t max_long = 16 * KiB + 64;  // Leaves room for UCP's headers.

    // Two lines apart, because processors fetch lines in pairs.
    static constexpr std::size_t apart = 2 * cache_line;

    struct Header {
        std::uint32_t number;  // One more than the message's position; 0 in a new ring.
        std::uint16_t length;
        std::uint16_t id;
    };

    struct alignas(apart) Slot {
        std::atomic<Header> header;
        std::array<std::byte, max_short> bytes;
    };

    struct Position {
        std::uint32_t slot;
        std::uint32_t bulk;

        // Where the next long message starts: it never wraps around the end.
        [[nodiscard]] std::uint32_t bulk_start() const noexcept
        {
            const std::uint32_t left = bulk_size - bulk % bulk_size;
            return left < max_long ? bulk + left : bulk;
        }

        void step_over(std::size_t length) noexcept
        {
            ++slot;
            if (length > max_short) {
                bulk = bulk_start() + round_up(length, cache_line);
            }
        }
    };

    Slot& slot_at(Position position) noexcept { return slots[position.slot % slot_count]; }
    std::byte* bulk_at(Position position) noexcept
    {
        return &bulk[position.bulk_start() % bulk_size];
    }

    alignas(apart) std::atomic<Position> consumed;
    alignas(apart) std::atomic<bool> polled;  // If not, the sender rings the doorbell.
    std::atomic<bool> sender_closed;
    std::atomic<bool> receiver_closed;
    std::array<Slot, slot_count> slots;
    std::array<std::byte, bulk_size> bulk;
};
static_assert(sizeof(RingLayout::Slot) == RingLayout::apart &&
              std::atomic<RingLayout::Header>::is_always_lock_free &&
              std::atomic<RingLayout::Position>::is_always_lock_free);

class RingWriter {
public:
    explicit RingWriter(RingLayout& ring) noexcept : ring_(ring) {}

    [[nodiscard]] bool has_room_for_short() noexcept
    {
        const auto fits = [this] { return next_.slot - consumed_.slot < RingLayout::slot_count; };
        return likely(fits()) || (refresh(), fits());
    }

    [[nodiscard]] bool has_room_for_long() noexcept
    {
        const auto fits = [this] {
            return next_.bulk_start() - consumed_.bulk <=
                   RingLayout::bulk_size - RingLayout::max_long;
        };
        return has_room_for_short() && (likely(fits()) || (refresh(), fits()));
    }

    [[nodiscard]] std::uint32_t messages_sent() const noexcept { return next_.slot; }

    // Whether the receiver is done with the first `count` messages.
    [[nodiscard]] bool has_handled(std::uint32_t count) noexcept
    {
        const auto done = [&] { return next_.slot - consumed_.slot <= next_.slot - count; };
        return done() || (refresh(), done());
    }
    [[nodiscard]] bool is_drained() noexcept { return has_handled(messages_sent()); }

    // Where to write the next message, which publish() then hands over.
    [[nodiscard]] std::byte* short_space() noexcept { return ring_.slot_at(next_).bytes.data(); }
    [[nodiscard]] std::byte* long_space() noexcept { return ring_.bulk_at(next_); }

    void publish(uct::AmId id, std::size_t length) noexcept
    {
        ring_.slot_at(next_).header.store(
            {next_.slot + 1, static_cast<std::uint16_t>(length), static_cast<std::uint16_t>(id)},
            std::memory_order_release);
        next_.step_over(length);
    }

private:
    void refresh() noexcept { consumed_ = ring_.consumed.load(std::memory_order_acquire); }

    RingLayout& ring_;
    RingLayout::Position next_{};
    RingLayout::Position consumed_{};
};

class RingReader {
public:
    static constexpr unsigned max_batch = 16;

    explicit RingReader(RingLayout& ring) noexcept : ring_(ring) {}

    [[nodiscard]] bool has_message() const noexcept
    {
        return ring_.slot_at(next_).header.load(std::memory_order_relaxed).number == next_.slot + 1;
    }

    // A malformed message is never passed, so nothing behind it is read either.
    [[nodiscard]] bool is_broken() const noexcept { return broken_; }
    [[nodiscard]] std::uint32_t messages_read() const noexcept { return next_.slot; }

    // Calls deliver(id, bytes) for a bounded number of messages, and returns that number.
    template <typename Deliver>
    unsigned drain(const Deliver& deliver)
    {
        // Looking at the slot behind a lone message would put a cache miss before its reply.
        const unsigned limit = in_a_stream_ ? max_batch : 1;
        unsigned count = 0;
        for (; count < limit; ++count) {
            RingLayout::Slot& slot = ring_.slot_at(next_);
            const RingLayout::Header header = slot.header.load(std::memory_order_acquire);
            if (header.number != next_.slot + 1) {
                break;
            }
            if (unlikely(header.length > RingLayout::max_long || header.id >= UCT_AM_ID_MAX)) {
                broken_ = true;
                break;
            }
            std::byte* data =
                header.length <= RingLayout::max_short ? slot.bytes.data() : ring_.bulk_at(next_);
            next_.step_over(header.length);
            deliver(static_cast<uct::AmId>(header.id), Bytes{data, header.length});
        }
        in_a_stream_ = count != 0;
        if (in_a_stream_) {
            ring_.consumed.store(next_, std::memory_order_release);
        }
        return count;
    }

private:
    RingLayout& ring_;
    RingLayout::Position next_{};
    bool in_a_stream_ = false;
    bool broken_ = false;
};

// One per receiving interface. Rings share its bits, so a bit only says where to look.
struct Doorbell {
    static constexpr unsigned buttons = 64;
    enum class Button : std::uint32_t {};

    void press(Button button) noexcept
    {
        pressed.fetch_or(std::uint64_t{1} << raw(button) % buttons);
    }

    std::atomic<std::uint64_t> pressed;
    std::atomic<std::uint64_t> sleep;  // The number of the receiver's sleep, or 0 once it is woken.
};

inline Error destroyed_worker()
{
    return failure(UCS_ERR_UNREACHABLE, "that worker has been destroyed; exchange a new address");
}

// Asks an interface for a ring to send on. The files are the ring, the doorbell and the alarm.
struct RingRequest {
    static constexpr Topic topic = Topic::message_ring;
    struct Reply {
        static constexpr std::size_t file_count = 3;
        Doorbell::Button button;
    };
    IfaceId iface;
};

}  // namespace zipc::host
