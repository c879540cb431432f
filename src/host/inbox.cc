#include "host/inbox.h"

#include "base/log.h"

#include <algorithm>

namespace zipc::host {
namespace {

// A quiet ring is marked as not polled, and then polled for a while longer: a sender that missed
// the mark has stored its message long before that.
constexpr unsigned idle_ticks_before_marking = 8;
constexpr unsigned idle_ticks_before_parking = idle_ticks_before_marking + 2;

}  // namespace

bool Inbox::Ring::is_spent() const noexcept
{
    return (layout().sender_closed || sender.expired()) && !reader.has_message();
}

Result<std::unique_ptr<Inbox>> Inbox::make()
{
    auto doorbell = SharedMemory::make("zipc-doorbell", sizeof(Doorbell));
    auto alarm = Alarm::make();
    if (!doorbell || !alarm) {
        return doorbell ? alarm.error() : doorbell.error();
    }
    return std::unique_ptr<Inbox>(new Inbox(std::move(*doorbell), std::move(*alarm)));
}

// A sender may have missed the mark on its ring while its message is not yet visible here. So a
// newly marked ring stays on the polled list, and the alarm sounds once for a second look at it.
bool Inbox::arm(std::optional<Clock::duration> nap)
{
    answer_doorbell();
    for (Ring& ring : polled_) {
        if (ring.reader.has_message()) {
            return false;
        }
        if (ring.idle_ticks < idle_ticks_before_marking) {
            mark_unpolled(ring);
        }
    }
    if (const auto now = Clock::now(); now < second_look_) {
        nap = std::min(nap.value_or(second_look_ - now), second_look_ - now);
    }
    if (nap) {
        alarm_.sound_after(*nap);
    } else {
        alarm_.silence();
    }
    doorbell().sleep = ++sleeps_;
    return !has_mail();
}

void Inbox::drop_spent_rings() noexcept
{
    polled_.remove_if([](const Ring& ring) { return ring.is_spent(); });
}

Outcome Inbox::admit(Server::Call& call)
{
    auto memory = SharedMemory::make("zipc-ring", sizeof(RingLayout));
    if (!memory) {
        return memory.error();
    }
    const std::lock_guard lock(arrivals_mutex_);
    // Endpoints may come and go while the application never polls.
    arrivals_.remove_if([](const Ring& ring) { return ring.is_spent(); });
    const Doorbell::Button button{rings_made_++ % Doorbell::buttons};
    arrivals_.emplace_back(std::move(memory->mapping), button, call.presence());
    doorbell().press(button);
    Outcome answered =
        call.answer(RingRequest::Reply{button}, {&memory->file, &doorbell_.file, &alarm_.file()});
    if (!answered) {
        arrivals_.pop_back();
    }
    return answered;
}

void Inbox::answer_doorbell()
{
    std::uint64_t pressed = doorbell().pressed.exchange(0);
    {
        const std::lock_guard lock(arrivals_mutex_);
        while (!arrivals_.empty()) {
            const auto button = raw(arrivals_.front().button);
            parked_[button].splice(parked_[button].end(), arrivals_, arrivals_.begin());
            pressed |= std::uint64_t{1} << button;
        }
    }
    for (; pressed != 0; pressed &= pressed - 1) {
        review(parked_[__builtin_ctzll(pressed)]);
    }
}

void Inbox::tick()
{
    for (auto next = polled_.begin(); next != polled_.end();) {
        const auto ring = next++;
        const std::uint32_t read = ring->reader.messages_read();
        if (ring->reader.is_broken()) {
            log(UCS_LOG_LEVEL_ERROR,
                "a peer wrote a malformed message, and is heard no more; look for stray writes");
            polled_.erase(ring);
        } else if (std::exchange(ring->read_at_last_tick, read) != read) {
            if (std::exchange(ring->idle_ticks, 0) >= idle_ticks_before_marking) {
                ring->layout().polled = true;
            }
        } else if (ring->is_spent()) {
            polled_.erase(ring);
        } else if (ring->reader.has_message()) {
            continue;  // Its press may have been answered already, so it must not be parked.
        } else if (++ring->idle_ticks == idle_ticks_before_marking) {
            mark_unpolled(*ring);
        } else if (ring->idle_ticks == idle_ticks_before_parking) {
            Rings& parked = parked_[raw(ring->button)];
            parked.splice(parked.end(), polled_, ring);
        }
    }
    // A slow round over the parked rings finds what no doorbell announced: a killed sender's last
    // message, and its ring.
    review(parked_[polls_ / polls_per_tick % Doorbell::buttons]);
}

void Inbox::mark_unpolled(Ring& ring)
{
    ring.layout().polled = false;
    ring.idle_ticks = idle_ticks_before_marking;
    second_look_ = Clock::now() + std::chrono::milliseconds(1);
}

void Inbox::review(Rings& parked)
{
    for (auto next = parked.begin(); next != parked.end();) {
        const auto ring = next++;
        if (ring->reader.has_message()) {
            ring->idle_ticks = 0;
            ring->layout().polled = true;
            polled_.splice(polled_.end(), parked, ring);
        } else if (ring->is_spent()) {
            parked.erase(ring);
        }
    }
}

}  // namespace zipc::host
