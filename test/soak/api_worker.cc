#include "api_worker.h"

#include "support/pattern.h"

namespace zipc::soak {

ApiWorker::ApiWorker(Incarnation self, Api api, unsigned ranks, Random& random)
    : self_(self),
      api_(api),
      random_(random),
      met_(ranks),
      senders_(ranks),
      transport_(api == Api::uct ? open_uct_transport(*this) : open_ucp_transport(*this))
{
    for (const Memory memory : {Memory::allocated, Memory::heap, Memory::memfd}) {
        windows_.emplace_back(self, api, memory, *transport_, random);
    }
    TransportInfo& info = shared().transport(rank_of(self), api);
    info.incarnation = Incarnation::none;
    info.address.write(transport_->address());
    info.incarnation = self;
}

bool ApiWorker::step(Phase phase)
{
    bool called_ucx = meet_newcomers();
    for (Window& window : windows_) {
        called_ucx |= window.tend(phase != Phase::retiring);
    }
    for (Connection& connection : connections_) {
        called_ucx |= connection.advance();
    }
    const std::size_t connections_before = connections_.size();
    connections_.remove_if([](const Connection& connection) { return connection.is_spent(); });
    called_ucx |= connections_.size() != connections_before;
    if (phase == Phase::busy) {
        called_ucx |= start_a_round();
    } else if (phase == Phase::retiring && is_quiet()) {
        workspaces_.clear();
    }
    return called_ucx;
}

bool ApiWorker::has_windows() const
{
    return std::any_of(windows_.begin(), windows_.end(), std::mem_fn(&Window::is_open));
}

// UCT's operations may be under way. UCP would cancel a rendezvous while the peer still reads it.
bool ApiWorker::may_close() const
{
    return !has_windows() &&
           (api_ == Api::uct || std::none_of(connections_.begin(), connections_.end(),
                                             std::mem_fn(&Connection::has_round)));
}

bool ApiWorker::is_quiet() const
{
    return !has_windows() && std::all_of(connections_.begin(), connections_.end(),
                                         std::mem_fn(&Connection::is_at_rest));
}

// It connects even to a peer that has gone, as an application that has not heard yet would.
bool ApiWorker::meet_newcomers()
{
    bool has_met_some = false;
    for (unsigned rank = 0; rank < met_.size(); ++rank) {
        const TransportInfo& info = shared().transport(rank, api_);
        const Incarnation peer = info.incarnation;
        if (peer <= met_[rank] || rank == rank_of(self_)) {
            continue;
        }
        const Blob address = info.address.read();
        std::atomic_thread_fence(std::memory_order_acquire);
        if (info.incarnation == peer) {
            met_[rank] = peer;
            connections_.emplace_back(self_, peer, api_, *transport_, random_, address);
            has_met_some = true;
        }
    }
    return has_met_some;
}

bool ApiWorker::start_a_round()
{
    if (workspaces_.empty()) {
        for (const Memory memory : {Memory::allocated, Memory::heap, Memory::memfd}) {
            workspaces_.emplace_back(*transport_, memory);
        }
    }
    const auto workspace = std::find_if(workspaces_.begin(), workspaces_.end(),
                                        [](const Workspace& one) { return !one.is_in_use; });
    if (connections_.empty() || workspace == workspaces_.end() ||
        !std::next(connections_.begin(), random_.below(connections_.size()))
             ->try_to_start(*workspace)) {
        return false;
    }
    workspaces_.splice(workspaces_.end(), workspaces_, workspace);
    return true;
}

void ApiWorker::on_arrival(MessageHeader label, std::size_t size)
{
    const Incarnation incarnation = label.sender();
    if (rank_of(incarnation) >= senders_.size() || size != label.size()) {
        fault(std::string(name_of(api_)) + ": a message does not fit its label");
    }
    Sender& sender = senders_[rank_of(incarnation)][incarnation];
    if (sender.incarnation != incarnation) {
        sender = {incarnation, 0};
    }
    if (const std::uint64_t due = MessageHeader::wrapped(sender.messages++);
        label.sequence() != due) {
        fault(std::string(name_of(api_)) + ": message " + std::to_string(label.sequence()) +
              " of " + name_of(incarnation) + " came in place of " + std::to_string(due));
    }
    for (Window& window : windows_) {
        window.audit(label);
    }
}

void ApiWorker::on_contents(MessageHeader label, Bytes contents, ucs_status_t status)
{
    std::string wrong;
    if (status == UCS_OK) {
        wrong = difference(contents, test::pattern(contents.size, label.seed_for(self_)).data());
    } else if (!shared().has_gone(label.sender()) && !shared().has_gone(self_)) {
        wrong =
            std::string("receiving failed, though it incarnations: ") + ucs_status_string(status);
    }
    if (!wrong.empty()) {
        fault(std::string(name_of(api_)) + ": in a message from " + name_of(label.sender()) + ", " +
              wrong);
    }
}

}  // namespace zipc::soak
