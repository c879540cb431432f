#pragma once

#include "base/alarm.h"
#include "host/ring.h"
#include "window/owner.h"

namespace zipc::host {

// The sending end of a ring.
class Outbox {
public:
    static Result<Outbox> open(Owner& receiver, IfaceId iface, Link::Timeout timeout);

    Outbox(Outbox&&) noexcept = default;
    ~Outbox();

    [[nodiscard]] RingWriter& writer() noexcept { return writer_; }
    [[nodiscard]] bool receiver_closed() const noexcept { return layout().receiver_closed; }

    // No fence stands between the message and the look at `polled`: it would stall every send.
    // The inbox makes up for that, as it must anyway for a sender that dies between the two.
    void publish(uct::AmId id, std::size_t length) noexcept
    {
        writer_.publish(id, length);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (unlikely(!layout().polled.load(std::memory_order_relaxed))) {
            announce();
        }
    }

private:
    Outbox(Mapping ring, Mapping doorbell, Doorbell::Button button, Alarm alarm) noexcept
        : ring_(std::move(ring)),
          writer_(layout()),
          doorbell_(std::move(doorbell)),
          button_(button),
          alarm_(std::move(alarm))
    {
    }
    void announce() noexcept;
    [[nodiscard]] RingLayout& layout() const noexcept { return ring_.as<RingLayout>(); }

    Mapping ring_;
    RingWriter writer_;
    Mapping doorbell_;
    Doorbell::Button button_;
    Alarm alarm_;
};

}  // namespace zipc::host
