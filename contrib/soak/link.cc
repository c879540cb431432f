#include "link.h"

#include <utility>

namespace zipc::soak {

Link::Link(Life self, Life peer, Api api, Port& port, Dice& dice, const Blob& address)
    : self_(self), peer_(peer), api_(api), port_(port), dice_(dice)
{
    channel_ = port.connect(address, [this] { on_loss(); });
    if (channel_ == nullptr) {
        insist_that_peer_has_gone("connecting failed");
    } else {
        ++board().tally(api_).connections;
    }
}

Link::~Link()
{
    if (workspace_ != nullptr) {
        workspace_->round->abandon();
    }
    channel_.reset();
}

bool Link::try_to_start(Workspace& workspace)
{
    if (channel_ == nullptr || closing_time_ || workspace_ != nullptr) {
        return false;
    }
    const auto window = static_cast<Memory>(dice_.below(memory_count));
    const auto plot_number = static_cast<unsigned>(dice_.below(plot_count));
    WindowCard& card = board().port(seat_of(peer_), api_).windows[raw(window)];
    Plot& plot = card.plots[plot_number];
    if (Life nobody = Life::none; !plot.holder.compare_exchange_strong(nobody, self_)) {
        return false;
    }
    if (card.owner != peer_ || plot_number >= card.plots_in_use || plot.audit != 0) {
        plot.holder = Life::none;
        return false;
    }
    if (editions_[raw(window)] != card.edition) {
        if (!channel_->unpack(window, {card.address, card.key.read()})) {
            insist_that_peer_has_gone("a key was refused");
            plot.holder = Life::none;
            return true;
        }
        editions_[raw(window)] = card.edition;
    }
    workspace.round.reset();
    workspace.round = std::make_unique<Round>(api_,
                                              Plan::Setting{self_, peer_, window, plot_number, card,
                                                            port_, workspace.store, messages_sent_},
                                              dice_);
    workspace.is_in_use = true;
    workspace_ = &workspace;
    plot_ = &plot;
    advance();
    return true;
}

bool Link::advance()
{
    if (!closing_time_ && board().has_gone(peer_)) {
        known_gone_since_ = known_gone_since_.value_or(Clock::now());
        check_patience(*known_gone_since_, "the error handler for", api_, peer_);
    }
    if (workspace_ == nullptr) {
        return false;
    }
    const bool has_posted = workspace_->round->advance(*channel_);
    if (workspace_->round->is_over()) {
        std::exchange(workspace_, nullptr)->is_in_use = false;
        std::exchange(plot_, nullptr)->holder = Life::none;
    }
    return has_posted;
}

bool Link::is_spent() const
{
    return channel_ == nullptr ||
           (workspace_ == nullptr && closing_time_ && Clock::now() >= *closing_time_);
}

void Link::on_loss()
{
    using namespace std::chrono_literals;
    insist_that_peer_has_gone("the error handler ran");
    if (closing_time_) {
        fault(std::string(name_of(api_)) + ": the error handler ran twice for " + name_of(peer_));
    }
    const auto now = Clock::now();
    closing_time_ = now + (dice_.one_in(2) ? 0us : dice_.up_to(100ms));
    if (workspace_ != nullptr) {
        workspace_->round->abandon();
    }

    Tally& tally = board().tally(api_);
    ++tally.losses;
    const Clock::time_point killed_at = board().seat(peer_).killed_at[peer_];
    if (killed_at > board().seat(self_).resumed_at.load()) {
        auto& counts = tally.kills_noticed_by_millisecond;
        ++counts[std::min<std::size_t>((now - killed_at) / 1ms, counts.size() - 1)];
    }
}

void Link::insist_that_peer_has_gone(const char* event) const
{
    if (!board().has_gone(peer_)) {
        fault(std::string(name_of(api_)) + ": " + event + ", though " + name_of(peer_) + " lives");
    }
}

}  // namespace zipc::soak
