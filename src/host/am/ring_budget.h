#pragma once

#include "base/clock.h"
#include "host/common/tuning.h"
#include "host/shm/message_ring.h"

#include <array>

namespace zipc::host {

class AmSender;

// Shares a fixed amount of memory among one worker's busy message rings. So one busy peer gets a
// large ring, and the worker's memory still hardly grows with the number of its peers.
class RingBudget {
public:
    // False if the sender must go on with the window that it has.
    [[nodiscard]] bool grant(AmSender& sender, std::size_t window) noexcept;
    void forget(const AmSender& sender) noexcept;

private:
    static constexpr std::size_t cost_of_slots = sizeof(MessageRing::slots);
    static constexpr std::size_t max_busy =
        tuning::ring_budget / (tuning::min_busy_ring_window + cost_of_slots);

    [[nodiscard]] bool has_room(const AmSender& sender, std::size_t window) const noexcept;
    [[nodiscard]] std::size_t fair_window() const noexcept;
    void review(const AmSender& asking) noexcept;

    std::array<AmSender*, max_busy> busy_{};
    std::size_t busy_count_ = 0;

    // How many idle rings were refused in this period and in the last.
    std::uint64_t period_ = 1;
    std::size_t refused_ = 0;
    std::size_t refused_before_ = 0;
    Clock::time_point next_review_;
};

}  // namespace zipc::host
