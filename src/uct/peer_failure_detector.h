#pragma once

#include "base/alarm.h"
#include "base/clock.h"
#include "uct/exit.h"
#include "uct/objects.h"

namespace zipc::uct {

// Finds an interface's endpoints whose peers have gone, though nothing is being sent to them.
//
// The service thread notices at its next tick, and wakes a sleeper. A worker that polls also looks
// now and then, for an endpoint that was being created at that moment.
class PeerFailureDetector {
public:
    PeerFailureDetector(LocalProcess& process, const Alarm& alarm)
        : listening_(process.on_departure([this, &alarm] {
              has_news_ = true;
              alarm.fire();
          })),
          fired_at_exit_(fire_at_exit(alarm))
    {
    }

    // For every progress.
    [[nodiscard]] bool is_due() noexcept
    {
        return unlikely(--polls_until_look_ == 0) ||
               unlikely(has_news_.load(std::memory_order_relaxed));
    }

    // Has each such endpoint report its loss. False if nothing has happened.
    template <typename Endpoint>
    [[gnu::cold, gnu::noinline]] bool review(const IfaceBase& iface)
    {
        const auto now = Clock::now();
        bool is_eventful = has_news_.exchange(false);
        if (is_eventful || now >= next_report_.value_or(next_search_)) {
            next_search_ = now + search_period;
            next_report_.reset();
            iface.for_each_endpoint<Endpoint>([&](Endpoint& endpoint) {
                if (endpoint.has_unreported_loss() && is_time_to_report(endpoint, now)) {
                    endpoint.check_peer();
                    is_eventful = true;
                }
            });
        }
        polls_until_look_ = next_report_ ? 1 : polls_per_look;
        return is_eventful;
    }

    // How long a sleeper may sleep, if there is a limit.
    [[nodiscard]] std::optional<Clock::duration> longest_sleep() const noexcept
    {
        return next_report_ ? std::optional(std::max(*next_report_ - Clock::now(), instant))
                            : std::nullopt;
    }

    // Ask after setting the alarm, which undoes any firing.
    [[nodiscard]] bool has_news() const noexcept { return has_news_; }

private:
    static constexpr unsigned polls_per_look = 256;
    static constexpr std::chrono::seconds search_period{1};
    static constexpr Clock::duration instant{1};

    // Processes that end a job together close their endpoints within this time of each other. UCP
    // would fail the closing of one whose loss had been reported.
    static constexpr std::chrono::milliseconds grace{20};

    bool is_time_to_report(EndpointBase& endpoint, Clock::time_point now) noexcept
    {
        const auto due = *(endpoint.report_due = endpoint.report_due.value_or(now + grace));
        if (now < due) {
            next_report_ = std::min(next_report_.value_or(due), due);
        }
        return now >= due;
    }

    std::atomic<bool> has_news_{false};
    unsigned polls_until_look_ = polls_per_look;
    Clock::time_point next_search_;
    std::optional<Clock::time_point> next_report_;
    Subscription listening_;
    Subscription fired_at_exit_;
};

}  // namespace zipc::uct
