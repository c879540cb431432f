#pragma once

#include "dice.h"
#include "store.h"

namespace zipc::soak {

// One of a worker's own windows. Every so often it is taken back from the initiators and replaced.
class Window {
public:
    Window(Life self, Api api, Memory memory, Port& port, Dice& dice);

    // Opens, renews or closes it, as far as the initiators allow. True if that called UCX.
    bool tend(bool is_wanted);
    [[nodiscard]] bool is_open() const { return store_ != nullptr; }

    // Checks the plot that was waiting for this message, if one was.
    void audit(Label label);

private:
    [[nodiscard]] bool try_to_take(Plot& plot) const;
    void open();
    void check(unsigned plot) const;
    void update_common_word();

    const Life self_;
    const Api api_;
    const Memory memory_;
    Port& port_;
    Dice& dice_;
    WindowCard& card_;
    std::unique_ptr<Store> store_;
    Clock::time_point closing_time_ = Clock::now();
};

}  // namespace zipc::soak
