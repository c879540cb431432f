#include "host/line.h"

namespace zipc::host {

Result<Line> Line::open(const Node& node, std::shared_ptr<Owner> owner, IfaceId iface)
{
    const auto answer =
        owner->link().call(LineRequest{iface, node.id(), node.landmark()}, node.timeout());
    if (!answer) {
        return answer.error();
    }
    auto memory = Mapping::of_file(answer->files[0], sizeof(LineLayout), Access::read_write);
    auto bell = Mapping::of_file(answer->files[1], sizeof(Bell), Access::read_write);
    if (!memory || !bell) {
        return memory ? bell.error() : memory.error();
    }
    return Line(std::move(owner), answer->reply.name, std::move(*memory), std::move(*bell));
}

Line::~Line()
{
    if (owner_) {
        layout().initiator_closed = true;
        owner_->link().post(Summons{name_});
    }
}

void Line::summon(Counters& counters) const noexcept
{
    if (layout().summoned.exchange(true)) {
        return;
    }
    if (owner_->link().post(Summons{name_})) {
        counters.add(Counter::service_wakeups);
    } else {
        layout().summoned = false;
    }
}

}  // namespace zipc::host
