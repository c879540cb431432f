#include "side.h"

#include "support/pattern.h"

namespace zipc::soak {

Side::Side(Life self, Api api, unsigned seats, Dice& dice)
    : self_(self),
      api_(api),
      dice_(dice),
      met_(seats),
      senders_(seats),
      port_(api == Api::uct ? open_uct_port(*this) : open_ucp_port(*this))
{
    for (const Memory memory : {Memory::allocated, Memory::heap, Memory::memfd}) {
        windows_.emplace_back(self, api, memory, *port_, dice);
    }
    PortCard& card = board().port(seat_of(self), api);
    card.life = Life::none;
    card.address.write(port_->address());
    card.life = self;
}

bool Side::step(Mood mood)
{
    bool called_ucx = meet_newcomers();
    for (Window& window : windows_) {
        called_ucx |= window.tend(mood != Mood::retiring);
    }
    for (Link& link : links_) {
        called_ucx |= link.advance();
    }
    const std::size_t links_before = links_.size();
    links_.remove_if([](const Link& link) { return link.is_spent(); });
    called_ucx |= links_.size() != links_before;
    if (mood == Mood::busy) {
        called_ucx |= start_a_round();
    } else if (mood == Mood::retiring && is_quiet()) {
        workspaces_.clear();
    }
    return called_ucx;
}

bool Side::has_windows() const
{
    return std::any_of(windows_.begin(), windows_.end(), std::mem_fn(&Window::is_open));
}

// UCT's operations may be under way. UCP would cancel a rendezvous while the peer still reads it.
bool Side::may_close() const
{
    return !has_windows() && (api_ == Api::uct || std::none_of(links_.begin(), links_.end(),
                                                               std::mem_fn(&Link::has_round)));
}

bool Side::is_quiet() const
{
    return !has_windows() &&
           std::all_of(links_.begin(), links_.end(), std::mem_fn(&Link::is_at_rest));
}

// It connects even to a peer that has gone, as an application that has not heard yet would.
bool Side::meet_newcomers()
{
    bool has_met_some = false;
    for (unsigned seat = 0; seat < met_.size(); ++seat) {
        const PortCard& card = board().port(seat, api_);
        const Life peer = card.life;
        if (peer <= met_[seat] || seat == seat_of(self_)) {
            continue;
        }
        const Blob address = card.address.read();
        std::atomic_thread_fence(std::memory_order_acquire);
        if (card.life == peer) {
            met_[seat] = peer;
            links_.emplace_back(self_, peer, api_, *port_, dice_, address);
            has_met_some = true;
        }
    }
    return has_met_some;
}

bool Side::start_a_round()
{
    if (workspaces_.empty()) {
        for (const Memory memory : {Memory::allocated, Memory::heap, Memory::memfd}) {
            workspaces_.emplace_back(*port_, memory);
        }
    }
    const auto workspace = std::find_if(workspaces_.begin(), workspaces_.end(),
                                        [](const Workspace& one) { return !one.is_in_use; });
    if (links_.empty() || workspace == workspaces_.end() ||
        !std::next(links_.begin(), dice_.below(links_.size()))->try_to_start(*workspace)) {
        return false;
    }
    workspaces_.splice(workspaces_.end(), workspaces_, workspace);
    return true;
}

void Side::on_arrival(Label label, std::size_t size)
{
    const Life life = label.sender();
    if (seat_of(life) >= senders_.size() || size != label.size()) {
        fault(std::string(name_of(api_)) + ": a message does not fit its label");
    }
    Sender& sender = senders_[seat_of(life)][life];
    if (sender.life != life) {
        sender = {life, 0};
    }
    if (const std::uint64_t due = Label::wrapped(sender.messages++); label.sequence() != due) {
        fault(std::string(name_of(api_)) + ": message " + std::to_string(label.sequence()) +
              " of " + name_of(life) + " came in place of " + std::to_string(due));
    }
    for (Window& window : windows_) {
        window.audit(label);
    }
}

void Side::on_contents(Label label, Bytes contents, ucs_status_t status)
{
    std::string wrong;
    if (status == UCS_OK) {
        wrong = difference(contents, test::pattern(contents.size, label.seed_for(self_)).data());
    } else if (!board().has_gone(label.sender()) && !board().has_gone(self_)) {
        wrong = std::string("receiving failed, though it lives: ") + ucs_status_string(status);
    }
    if (!wrong.empty()) {
        fault(std::string(name_of(api_)) + ": in a message from " + name_of(label.sender()) + ", " +
              wrong);
    }
}

}  // namespace zipc::soak
