#pragma once

#include "host/line_layout.h"
#include "host/own_windows.h"
#include "peer/process_memory.h"
#include "peer/server.h"

namespace zipc::host {

// The owner's end of a line. Progress and the service thread both serve its requests.
class Client {
public:
    Client(Mapping line, const LineRequest& request, pid_t pid, Server::Presence presence) noexcept
        : memory_(std::move(line)),
          initiator_(request.initiator),
          initiators_memory_(pid, request.landmark, request.initiator),
          presence_(std::move(presence))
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

    // Whether the oldest request is a pull that has been begun.
    [[nodiscard]] bool is_pulling() const noexcept { return pulled_ != 0; }

    // Serves up to `limit` requests and gives their number, in which a part of a pull counts as
    // several; none if another thread is at it. When none is left, it goes on if await_next() says
    // that one has come.
    unsigned serve(OwnWindows& windows, unsigned limit,
                   const std::function<bool()>& await_next = {});

private:
    ucs_status_t pull_part(const OwnWindows::Hold& hold, const RequestRing::Request& request,
                           RequestRing::Pull pull) noexcept;

    [[nodiscard]] RequestRing::Slot& slot_at(std::uint32_t position) const noexcept
    {
        return layout().requests.slots[position % RequestRing::slot_count];
    }

    const Mapping memory_;
    const ProcessId initiator_;
    const ProcessMemory initiators_memory_;
    const Server::Presence presence_;
    std::mutex token_;
    std::atomic<std::uint32_t> served_{0};  // Written under the token.
    std::atomic<std::size_t> pulled_{0};    // Likewise: of the oldest request.
};

}  // namespace zipc::host
