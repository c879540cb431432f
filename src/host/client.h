#pragma once

#include "host/line_layout.h"
#include "host/own_windows.h"
#include "peer/server.h"

namespace zipc::host {

// The owner's end of a line. Progress and the service thread both serve its requests.
class Client {
public:
    Client(Mapping line, ProcessId initiator, Server::Presence presence) noexcept
        : memory_(std::move(line)), initiator_(initiator), presence_(std::move(presence))
    {
    }

    [[nodiscard]] LineLayout& layout() const noexcept { return memory_.as<LineLayout>(); }
    [[nodiscard]] ProcessId initiator() const noexcept { return initiator_; }

    [[nodiscard]] std::uint32_t requests_served() const noexcept
    {
        return served_.load(std::memory_order_relaxed);
    }
    [[nodiscard]] bool has_request() const noexcept
    {
        const std::uint32_t position = requests_served();
        return slot_at(position).state.load().number == position + 1;
    }
    [[nodiscard]] bool has_offer() const noexcept
    {
        return layout().board.seat.load(std::memory_order_relaxed) == Board::Seat::offered;
    }

    // Whether nothing more will be posted.
    [[nodiscard]] bool has_left() const noexcept
    {
        return layout().initiator_closed || presence_.expired();
    }
    [[nodiscard]] bool is_spent() const noexcept { return has_left() && !has_request(); }

    // Serves up to `limit` requests and gives their number; none if another thread is at it. When
    // none is left, it goes on if await_next() says that one has come.
    unsigned serve(OwnWindows& windows, unsigned limit,
                   const std::function<bool()>& await_next = {});

private:
    [[nodiscard]] RequestRing::Slot& slot_at(std::uint32_t position) const noexcept
    {
        return layout().requests.slots[position % RequestRing::slot_count];
    }

    const Mapping memory_;
    const ProcessId initiator_;
    const Server::Presence presence_;
    std::mutex token_;
    std::atomic<std::uint32_t> served_{0};  // Written under the token.
};

}  // namespace zipc::host
