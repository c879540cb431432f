#include "connection.h"

#include <utility>

namespace zipc::soak {

Connection::Connection(Incarnation self, Incarnation peer, Api api, Transport& transport,
                       Random& random, const Blob& address)
    : self_(self), peer_(peer), api_(api), transport_(transport), random_(random)
{
    channel_ = transport.connect(address, [this] { on_loss(); });
    if (channel_ == nullptr) {
        insist_that_peer_has_gone("connecting failed");
    } else {
        ++shared().totals(api_).connections;
    }
}

Connection::~Connection()
{
    if (workspace_ != nullptr) {
        workspace_->round->abandon();
    }
    channel_.reset();
}

bool Connection::try_to_start(Workspace& workspace)
{
    if (channel_ == nullptr || closing_time_ || workspace_ != nullptr) {
        return false;
    }
    const auto window = static_cast<Memory>(random_.below(memory_count));
    const auto part_number = static_cast<unsigned>(random_.below(part_count));
    WindowInfo& info = shared().transport(rank_of(peer_), api_).windows[raw(window)];
    WindowPart& part = info.parts[part_number];
    if (Incarnation nobody = Incarnation::none;
        !part.holder.compare_exchange_strong(nobody, self_)) {
        return false;
    }
    if (info.owner != peer_ || part_number >= info.parts_in_use || part.audit != 0) {
        part.holder = Incarnation::none;
        return false;
    }
    if (editions_[raw(window)] != info.edition) {
        if (!channel_->unpack(window, {info.address, info.key.read()})) {
            insist_that_peer_has_gone("a key was refused");
            part.holder = Incarnation::none;
            return true;
        }
        editions_[raw(window)] = info.edition;
    }
    workspace.round.reset();
    workspace.round =
        std::make_unique<Round>(api_,
                                Plan::Setting{self_, peer_, window, part_number, info, transport_,
                                              workspace.store, messages_sent_},
                                random_);
    workspace.is_in_use = true;
    workspace_ = &workspace;
    part_ = &part;
    advance();
    return true;
}

bool Connection::advance()
{
    if (!closing_time_ && shared().has_gone(peer_)) {
        known_gone_since_ = known_gone_since_.value_or(Clock::now());
        check_patience(*known_gone_since_, "the error handler for", api_, peer_);
    }
    if (workspace_ == nullptr) {
        return false;
    }
    const bool has_posted = workspace_->round->advance(*channel_);
    if (workspace_->round->is_over()) {
        std::exchange(workspace_, nullptr)->is_in_use = false;
        std::exchange(part_, nullptr)->holder = Incarnation::none;
    }
    return has_posted;
}

bool Connection::is_spent() const
{
    return channel_ == nullptr ||
           (workspace_ == nullptr && closing_time_ && Clock::now() >= *closing_time_);
}

void Connection::on_loss()
{
    using namespace std::chrono_literals;
    insist_that_peer_has_gone("the error handler ran");
    if (closing_time_) {
        fault(std::string(name_of(api_)) + ": the error handler ran twice for " + name_of(peer_));
    }
    const auto now = Clock::now();
    closing_time_ = now + (random_.one_in(2) ? 0us : random_.up_to(100ms));
    if (workspace_ != nullptr) {
        workspace_->round->abandon();
    }

    Totals& totals = shared().totals(api_);
    ++totals.losses;
    const Clock::time_point killed_at = shared().rank(peer_).killed_at[peer_];
    if (killed_at > shared().rank(self_).resumed_at.load()) {
        auto& counts = totals.kills_noticed_by_millisecond;
        ++counts[std::min<std::size_t>((now - killed_at) / 1ms, counts.size() - 1)];
    }
}

void Connection::insist_that_peer_has_gone(const char* event) const
{
    if (!shared().has_gone(peer_)) {
        fault(std::string(name_of(api_)) + ": " + event + ", though " + name_of(peer_) +
              " incarnations");
    }
}

}  // namespace zipc::soak
