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
    static uct::Estimate estimate(abi::Operation operation) noexcept;

    unsigned progress();
    void run_errands() { errands_.poll(has_mail_); }

    [[nodiscard]] bool arm();
    [[nodiscard]] const Alarm& alarm() const noexcept { return inbox_->alarm(); }

    ucs_status_t fence();
    ucs_status_t flush(uct_completion_t* done);

    // Some endpoint has a posted operation's failure for the next flush.
    void note_unreported_failure() noexcept { has_unreported_failure_ = true; }

    [[nodiscard]] Runtime& runtime() const noexcept { return *runtime_; }
    [[nodiscard]] Workbench& bench() noexcept { return bench_; }

    // Endpoints for which progress has something to do.
    [[nodiscard]] uct::WaitingList<Endpoint>& waiting() noexcept { return waiting_; }

private:
    Iface(std::shared_ptr<Runtime> runtime, std::unique_ptr<Inbox> inbox, SharedMemory bell);
    unsigned receive();
    [[gnu::cold, gnu::noinline]] unsigned hear_last_words();
    unsigned resume_endpoints();

    const std::shared_ptr<Runtime> runtime_;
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
