#include "host/am/ring_budget.h"

#include "host/am/am_sender.h"

#include <algorithm>

namespace zipc::host {

bool RingBudget::grant(AmSender& sender, std::size_t window) noexcept
{
    const bool is_idle = sender.window() == tuning::idle_ring_window;
    if (!has_room(sender, window)) {
        if (is_idle && std::exchange(sender.refused_in_period_, period_) != period_) {
            ++refused_;
        }
        if (const auto now = Clock::now(); now >= next_review_) {
            next_review_ = now + tuning::ring_budget_review_period;
            review(sender);
        }
        if (!has_room(sender, window)) {
            return false;
        }
    }
    if (is_idle) {
        busy_[busy_count_++] = &sender;
    }
    return true;
}

void RingBudget::forget(const AmSender& sender) noexcept
{
    busy_count_ = std::remove(busy_.begin(), busy_.begin() + busy_count_, &sender) - busy_.begin();
}

bool RingBudget::has_room(const AmSender& sender, std::size_t window) const noexcept
{
    std::size_t total = window + cost_of_slots;
    for (std::size_t index = 0; index < busy_count_; ++index) {
        total += busy_[index] == &sender ? 0 : busy_[index]->window() + cost_of_slots;
    }
    return total <= tuning::ring_budget && window <= fair_window();
}

std::size_t RingBudget::fair_window() const noexcept
{
    const std::size_t rings = busy_count_ + std::max(refused_, refused_before_);
    return std::max(tuning::min_busy_ring_window,
                    tuning::ring_budget / std::max<std::size_t>(rings, 1));
}

// Shrinks the rings that have been idle for a period, or have more than their share. Freeing pages
// interrupts the receiver's core, so it is done only when another ring wants them.
void RingBudget::review(const AmSender& asking) noexcept
{
    const std::size_t fair = fair_window();
    const auto gives_back = [&](AmSender* sender) {
        const bool is_idle = std::exchange(sender->position_at_last_review_, sender->position()) ==
                             sender->position();
        if (sender == &asking || (!is_idle && sender->window() <= fair) || !sender->is_drained()) {
            return false;
        }
        sender->shrink();
        return true;
    };
    busy_count_ =
        std::remove_if(busy_.begin(), busy_.begin() + busy_count_, gives_back) - busy_.begin();
    refused_before_ = std::exchange(refused_, 0);
    ++period_;
}

}  // namespace zipc::host
