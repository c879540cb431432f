#pragma once

#include "backing_memory.h"
#include "random.h"

namespace zipc::soak {

// One of a worker's own windows. Every so often it is taken back from the initiators and replaced.
class Window {
public:
    Window(Incarnation self, Api api, Memory memory, Transport& transport, Random& random);

    // Opens, renews or closes it, as far as the initiators allow. True if that called UCX.
    bool tend(bool is_wanted);
    [[nodiscard]] bool is_open() const { return store_ != nullptr; }

    // Checks the part that was waiting for this message, if one was.
    void audit(MessageHeader label);

private:
    [[nodiscard]] bool try_to_take(WindowPart& part) const;
    void open();
    void check(unsigned part) const;
    void update_common_word();

    const Incarnation self_;
    const Api api_;
    const Memory memory_;
    Transport& transport_;
    Random& random_;
    WindowInfo& info_;
    std::unique_ptr<BackingMemory> store_;
    Clock::time_point closing_time_ = Clock::now();
};

}  // namespace zipc::soak
