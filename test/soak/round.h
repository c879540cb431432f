#pragma once

#include "plan.h"

namespace zipc::soak {

// Carries out a plan, and checks how each operation ends. It zeroes a buffer the moment that UCX is
// done with it: a late read then spoils the window, and a late write shows when the round is
// destroyed, which its user puts off.
class Round {
public:
    Round(Api api, const Plan::Setting& setting, Random& random);
    Round(const Round&) = delete;
    Round& operator=(const Round&) = delete;
    ~Round();

    // Posts what may go now. True if there was anything.
    bool advance(Endpoint& channel);

    // Posts no more, and lets what is under way fail.
    void abandon() { is_abandoned_ = true; }

    [[nodiscard]] bool is_over() const
    {
        return ended_ == posted_ && (is_abandoned_ || posted_ == plan_.steps.size());
    }

private:
    void end(std::size_t index, ucs_status_t status);
    [[nodiscard]] std::string describe(std::size_t index) const;

    const Api api_;
    const Incarnation peer_;
    const Bytes workspace_;
    const Clock::time_point start_ = Clock::now();
    Plan plan_;
    std::size_t posted_ = 0;
    std::size_t ended_ = 0;
    bool is_abandoned_ = false;
};

}  // namespace zipc::soak
