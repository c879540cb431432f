#pragma once

#include "host/domain.h"
#include "host/errands.h"
#include "host/transfers.h"
#include "uct/departures.h"
#include "uct/waiting_list.h"

namespace zipc::host {

class Endpoint;

// One worker's interface to host memory. UCX lets one thread at a time use it and its endpoints.
class Iface : public uct::IfaceBase {
public:
    using Domain = host::Domain;
    using Endpoint = host::Endpoint;

    static constexpr const char* device_name = "memory";
    static constexpr const char* title = "zipc transport";

    static constexpr bool runs_errands = true;
    static constexpr std::size_t max_scattered_pieces = BatchRule::max_copies;

    static Result<std::unique_ptr<Iface>> open(Domain& domain);
    static void bind_operations(uct_iface_ops_t& ops) noexcept;
    static void fill_capabilities(decltype(uct_iface_attr_t::cap)& cap) noexcept;
    [[nodiscard]] uct::Estimate estimate(abi::Operation operation) const noexcept;

    unsigned progress();
    void run_errands() { errands_.poll(has_mail_); }

    [[nodiscard]] bool arm();
    [[nodiscard]] const Alarm& alarm() const noexcept { return inbox_->alarm(); }

    ucs_status_t fence();
    ucs_status_t flush(uct_completion_t* done);

    // For what takes only the peer's service thread. That peer may be waiting for us likewise.
    template <typename Condition>
    void wait_until(const Condition& is_met)
    {
        constexpr unsigned turns_before_yielding = 256;
        constexpr unsigned turns_before_sleeping = 16 * turns_before_yielding;
        for (unsigned turn = 0; !is_met(); turn += turn < turns_before_sleeping ? 1 : 0) {
            errands_.poll_briefly();
            if (turn == turns_before_sleeping) {
                std::this_thread::sleep_for(std::chrono::microseconds(50));
            } else if (turn >= turns_before_yielding) {
                std::this_thread::yield();
            }
        }
    }

    // Some endpoint has a posted operation's failure for the next flush.
    void note_unreported_failure() noexcept { has_unreported_failure_ = true; }

    [[nodiscard]] Runtime& runtime() const noexcept { return *runtime_; }
    [[nodiscard]] Workbench& bench() noexcept { return bench_; }

    // Endpoints for which progress has something to do.
    [[nodiscard]] uct::WaitingList<Endpoint>& waiting() noexcept { return waiting_; }

private:
    Iface(std::shared_ptr<Runtime> runtime, std::unique_ptr<Inbox> inbox, SharedMemory bell);
    [[nodiscard]] bool try_to_end_transfers();
    unsigned receive();
    [[gnu::cold, gnu::noinline]] unsigned hear_last_words();
    unsigned resume_endpoints();

    const std::shared_ptr<Runtime> runtime_;
    const bool is_beside_xpmem_;
    const Subscription farewell_;  // Before the inbox, so that peers find their rings closed.
    const std::unique_ptr<Inbox> inbox_;
    uct::Departures departures_;
    uct::WaitingList<Endpoint> waiting_;
    std::optional<Clock::time_point> held_up_since_;
    bool has_unreported_failure_ = false;
    const std::function<bool()> has_mail_ = [this] {
        return !waiting_.empty() || inbox_->has_mail();
    };
    Errands errands_;
    Workbench bench_;
    Subscription listed_;
};

}  // namespace zipc::host
