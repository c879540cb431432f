#pragma once

#include "base/counters.h"
#include "host/line_layout.h"
#include "window/node.h"

namespace zipc::host {

// The initiator's end of a line.
class Line {
public:
    static Result<Line> open(const Node& node, std::shared_ptr<Owner> owner, IfaceId iface);

    Line(Line&&) noexcept = default;
    ~Line();

    [[nodiscard]] LineLayout& layout() const noexcept { return memory_.as<LineLayout>(); }
    [[nodiscard]] Owner& owner() const noexcept { return *owner_; }

    [[nodiscard]] bool is_cut() const noexcept
    {
        return layout().owner_closed || !owner_->is_alive();
    }
    [[nodiscard]] bool owner_is_polling(Clock::time_point now = Clock::now()) const noexcept
    {
        return bell_.as<Bell>().has_pulse(now);
    }

    // Points the owner's progress to something that was just published.
    void ring() const noexcept
    {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (unlikely(!layout().polled.load(std::memory_order_relaxed))) {
            bell_.as<Bell>().door.press(name_.button());
        }
    }

    // Wakes the owner's service thread, unless that is under way.
    void summon(Counters& counters) const noexcept;

private:
    Line(std::shared_ptr<Owner> owner, LineName name, Mapping memory, Mapping bell) noexcept
        : memory_(std::move(memory)), bell_(std::move(bell)), name_(name), owner_(std::move(owner))
    {
    }

    Mapping memory_;
    Mapping bell_;
    LineName name_;
    std::shared_ptr<Owner> owner_;
};

}  // namespace zipc::host
