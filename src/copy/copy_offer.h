#pragma once

#include <atomic>
#include <cstdint>

namespace zipc {

// How an initiator offers a share in a copy to one other thread: a helper, or the target's
// progress. It may lie in shared memory. The copy's buffers are in use until try_withdraw() has
// succeeded.
class CopyOffer {
public:
    enum class State : std::uint32_t { none, offered, taken };

    // For the initiator.
    void offer() noexcept { state_ = State::offered; }
    [[nodiscard]] bool try_withdraw() noexcept
    {
        State state = state_;
        return state == State::none ||
               (state == State::offered && state_.compare_exchange_strong(state, State::none));
    }

    // For the other thread. It gives the offer back if it stops while parts are left.
    [[nodiscard]] bool is_offered() const noexcept { return state_ == State::offered; }
    [[nodiscard]] bool try_take() noexcept
    {
        State offered = State::offered;
        return state_.compare_exchange_strong(offered, State::taken);
    }
    void give_back() noexcept { state_ = State::offered; }
    void finish() noexcept { state_ = State::none; }

private:
    std::atomic<State> state_{State::none};
};

}  // namespace zipc
