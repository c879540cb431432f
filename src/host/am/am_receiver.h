#pragma once

#include "host/shm/message_ring.h"
#include "uct/objects.h"

namespace zipc::host {

// Reads the messages in one connection's ring, and trusts nothing in it.
class AmReceiver {
public:
    static constexpr unsigned max_batch = 16;

    AmReceiver(MessageRing& ring, Bytes bulk_area) noexcept : ring_(ring), bulk_area_(bulk_area) {}

    // This alone may be called by any thread.
    [[nodiscard]] bool has_message() const noexcept
    {
        const std::uint64_t position = next_slot_.load(std::memory_order_relaxed);
        return ring_.slot_at(position).header.load(std::memory_order_relaxed).is_for(position);
    }

    // A malformed message is never passed, so nothing behind it is read either.
    [[nodiscard]] bool is_broken() const noexcept { return is_broken_; }

    // Calls deliver(id, bytes) for a bounded number of messages, and returns that number.
    template <typename Deliver>
    unsigned receive(const Deliver& deliver)
    {
        // Looking at the slot behind a lone message would put a cache miss before its reply.
        const unsigned limit = is_in_a_stream_ ? max_batch : 1;
        std::uint64_t position = next_slot_.load(std::memory_order_relaxed);
        unsigned count = 0;
        for (; count < limit; ++count) {
            MessageRing::Slot& slot = ring_.slot_at(position);
            const MessageRing::Header header = slot.header.load(std::memory_order_acquire);
            if (!header.is_for(position)) {
                break;
            }
            std::byte* data = header.length() <= MessageRing::max_short
                                  ? slot.bytes.data()
                                  : find_in_bulk(slot, header.length());
            if (unlikely(data == nullptr || header.id() >= UCT_AM_ID_MAX)) {
                is_broken_ = true;
                break;
            }
            position = header.position_after(position);
            next_slot_.store(position, std::memory_order_relaxed);
            deliver(static_cast<uct::AmId>(header.id()), Bytes{data, header.length()});
        }
        is_in_a_stream_ = count != 0;
        if (is_in_a_stream_) {
            ring_.consumed.store({static_cast<std::uint32_t>(position), next_bulk_},
                                 std::memory_order_release);
        }
        return count;
    }

private:
    // Null if the message does not lie within the area.
    std::byte* find_in_bulk(const MessageRing::Slot& slot, std::size_t length) noexcept
    {
        const auto place =
            copy_from_peer(*reinterpret_cast<const MessageRing::BulkPlace*>(slot.bytes.data()));
        const std::size_t offset = place.start % MessageRing::bulk_lap;
        next_bulk_ = place.next;
        return length <= MessageRing::max_long && offset + length <= bulk_area_.size
                   ? bulk_area_.data + offset
                   : nullptr;
    }

    MessageRing& ring_;
    std::atomic<std::uint64_t> next_slot_{0};
    std::uint32_t next_bulk_ = 0;
    bool is_in_a_stream_ = false;
    bool is_broken_ = false;
    const Bytes bulk_area_;
};

}  // namespace zipc::host
