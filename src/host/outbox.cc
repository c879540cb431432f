#include "host/outbox.h"

namespace zipc::host {

Result<Outbox> Outbox::open(Owner& receiver, IfaceId iface, Link::Timeout timeout)
{
    auto answer = receiver.link().call(RingRequest{iface}, timeout);
    if (!answer) {
        return answer.error();
    }
    auto ring = Mapping::of_file(answer->files[0], sizeof(RingLayout), Access::read_write);
    auto doorbell = Mapping::of_file(answer->files[1], sizeof(Doorbell), Access::read_write);
    if (!ring || !doorbell) {
        return ring ? doorbell.error() : ring.error();
    }
    return Outbox(std::move(*ring), std::move(*doorbell), answer->reply.button,
                  Alarm(std::move(answer->files[2])));
}

void Outbox::announce() noexcept
{
    auto& doorbell = doorbell_.as<Doorbell>();
    doorbell.press(button_);
    // The alarm comes first: a sender that died in between must not leave the others silent.
    if (std::uint64_t sleep = doorbell.sleep; sleep != 0) {
        alarm_.sound();
        doorbell.sleep.compare_exchange_strong(sleep, 0);
    }
}

Outbox::~Outbox()
{
    if (ring_.data() != nullptr) {
        layout().sender_closed = true;
        doorbell_.as<Doorbell>().press(button_);
    }
}

}  // namespace zipc::host
