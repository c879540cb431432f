#pragma once

#include "base/alarm.h"
#include "base/clock.h"
#include "base/mapping.h"
#include "host/ring.h"
#include "peer/server.h"

#include <list>

namespace zipc::host {

// All the rings that lead to one interface. Polling costs the same however many senders are idle:
// only rings with recent traffic are polled, and the others' senders ring the doorbell.
class Inbox {
public:
    static Result<std::unique_ptr<Inbox>> make();

    // Calls deliver(id, bytes) for waiting messages, and returns how many. Not reentrant.
    template <typename Deliver>
    unsigned poll(const Deliver& deliver)
    {
        if (unlikely(doorbell().pressed.load(std::memory_order_relaxed) != 0)) {
            answer_doorbell();
        }
        if (unlikely(++polls_ % polls_per_tick == 0)) {
            tick();
        }
        unsigned count = 0;
        for (Ring& ring : polled_) {
            count += ring.reader.drain(deliver);
        }
        return count;
    }

    [[nodiscard]] bool has_mail() const noexcept
    {
        return doorbell().pressed != 0 ||
               std::any_of(polled_.begin(), polled_.end(),
                           [](const Ring& ring) { return ring.reader.has_message(); });
    }

    // Has the next message sound the alarm, and the end of the nap too, which is under a second.
    // False if a message is waiting already.
    [[nodiscard]] bool arm(std::optional<Clock::duration> nap = std::nullopt);
    [[nodiscard]] const Alarm& alarm() const noexcept { return alarm_; }

    // Has the next poll look at every ring, as a sender may have died before it could ring.
    void look_everywhere() noexcept { doorbell().pressed = ~std::uint64_t{0}; }

    // Frees the rings of senders that have gone, which a worker that then sleeps would keep.
    void drop_spent_rings() noexcept;

    // Makes a ring for a new sender. This alone is called on the service thread.
    Outcome admit(Server::Call& call);

    [[nodiscard]] std::size_t polled_rings() const noexcept { return polled_.size(); }

private:
    static constexpr unsigned polls_per_tick = 256;

    struct Ring {
        Ring(Mapping shared, Doorbell::Button own_button, Server::Presence from) noexcept
            : reader(shared.as<RingLayout>()),
              memory(std::move(shared)),
              button(own_button),
              sender(std::move(from))
        {
        }
        Ring(const Ring&) = delete;
        Ring& operator=(const Ring&) = delete;
        ~Ring() { layout().receiver_closed = true; }

        [[nodiscard]] RingLayout& layout() const noexcept { return memory.as<RingLayout>(); }
        [[nodiscard]] bool is_spent() const noexcept;

        RingReader reader;
        const Mapping memory;
        const Doorbell::Button button;
        const Server::Presence sender;
        std::uint32_t read_at_last_tick = 0;
        unsigned idle_ticks = 0;
    };
    using Rings = std::list<Ring>;

    Inbox(SharedMemory doorbell, Alarm alarm) noexcept
        : doorbell_(std::move(doorbell)), alarm_(std::move(alarm))
    {
    }
    [[nodiscard]] Doorbell& doorbell() const noexcept { return doorbell_.mapping.as<Doorbell>(); }
    void answer_doorbell();
    void tick();
    void mark_unpolled(Ring& ring);
    void review(Rings& parked);

    const SharedMemory doorbell_;
    const Alarm alarm_;
    unsigned polls_ = 0;
    std::uint64_t sleeps_ = 0;
    Clock::time_point second_look_;  // At rings that were just marked.
    Rings polled_;
    std::array<Rings, Doorbell::buttons> parked_;  // By button.

    std::mutex arrivals_mutex_;  // Guards the two below.
    Rings arrivals_;
    std::uint32_t rings_made_ = 0;
};

}  // namespace zipc::host
