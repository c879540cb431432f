#pragma once

#include "host/common/atomics.h"
#include "host/rma/pipeline_policy.h"
#include "host/rma/work_request.h"
#include "host/rma/worker_state.h"
#include "host/shm/connection.h"
#include "host/shm/distance_meter.h"
#include "uct/io_vector.h"

namespace zipc::host {

// The initiator's side of a connection's request ring. Only this side ever writes to the local
// buffers, when it collects a response. Failures go to the send queue, at the index that was given.
class RequestSender {
public:
    RequestSender(const Connection& connection, DistanceMeter& distance, WorkerState& worker,
                  SendQueue& queue, Counters& counters) noexcept
        : connection_(connection),
          distance_(distance),
          worker_(worker),
          queue_(queue),
          counters_(counters)
    {
    }
    RequestSender(const RequestSender&) = delete;
    RequestSender& operator=(const RequestSender&) = delete;
    ~RequestSender() { worker_.wide_request_rings -= is_wide() ? 1 : 0; }

    // Counts of requests. One has ended when its response has been collected, or it was cancelled.
    [[nodiscard]] std::uint64_t sent() const noexcept { return sent_; }
    [[nodiscard]] std::uint64_t ended() const noexcept { return std::max(collected_, cancelled_); }
    [[nodiscard]] bool is_idle() const noexcept { return collected_ == sent_; }

    [[nodiscard]] bool has_room(std::size_t length) const noexcept
    {
        return sent_ - collected_ < RequestRing::slot_count &&
               (length <= RequestRing::max_inline ||
                bulk_start(length) + length - bulk_freed_ <= bulk_.size);
    }

    // Looks at the responses only if it must: that takes the slots' cache lines from the target.
    [[nodiscard]] bool make_room(std::size_t length)
    {
        return has_room(length) || (collect(), has_room(length));
    }

    // Each needs room. A get with an unpacker has no local address.
    void send_copy(WorkIndex work, Direction direction, Bytes local, Target target,
                   uct::Unpacker unpack = {});
    void send_atomic(WorkIndex work, const Atomic& atomic, Target target, std::byte* result);
    void send_pull(WorkIndex work, Bytes local, Target target);

    [[nodiscard]] bool awaits_response() const noexcept
    {
        return !is_idle() &&
               ring().slot_at(collected_).state.load(std::memory_order_relaxed).status ==
                   UCS_INPROGRESS;
    }

    // Takes in the responses so far. If the target has gone, the other requests fail.
    void collect()
    {
        if (!is_idle()) {
            collect_responses();
        }
    }

    // Whether the few requests in flight have ended within the time that a polling target needs.
    [[nodiscard]] bool poll_briefly();

    // See PipelinePolicy.
    [[nodiscard]] bool may_pipeline(std::size_t length) noexcept;
    void start_pipeline() noexcept
    {
        if (!pipeline_.is_flowing()) {
            pipeline_.start(Clock::now(), collected_);
        }
    }
    void end_pipeline_if_idle() noexcept
    {
        if (unlikely(pipeline_.is_flowing()) && is_idle()) {
            pipeline_.finish();
        }
    }

    // A target that has only just come back to polling shows no heartbeat yet. So its service
    // thread is not woken for a pipeline, unless that stalls.
    void make_sure_of_service() noexcept
    {
        if (!is_idle() && pipeline_.is_flowing() && awaits_response()) {
            pipeline_.watch(Clock::now(), collected_);
        }
        if (!is_idle() && !pipeline_.is_flowing()) {
            connection_.make_sure_of_service(counters_);
        }
    }

    // The operations end now, with this status. Their requests are withdrawn, unless the target has
    // begun on one. Those that ended with their calls are still served.
    void cancel(ucs_status_t status) noexcept;

    // Whether some put that ended with its call has yet to land.
    [[nodiscard]] bool has_posted_put() const noexcept
    {
        return collected_ < after_last_posted_put_;
    }

    // Whether the target has refused a put because it had revoked the key.
    [[nodiscard]] bool has_revoked_put() const noexcept { return has_revoked_put_; }

    // Whether the target could not read this process's memory for the last pull.
    [[nodiscard]] bool take_refusal_of_pull() noexcept
    {
        return std::exchange(pull_was_refused_, false);
    }

private:
    struct InFlight {
        WorkIndex work;
        Range remote;
        std::byte* result;
        uct::Unpacker unpack;
        std::uint64_t bulk_end;
        WindowId window;
        RequestRing::Verb verb;
        bool is_revocable;
    };

    [[nodiscard]] bool is_wide() const noexcept { return bulk_.size != RequestRing::bulk_size; }
    [[nodiscard]] std::size_t bulk_offset(std::uint64_t position) const noexcept
    {
        return position & (bulk_.size - 1);
    }
    void choose_bulk_area() noexcept;

    // Long data never wraps around the end.
    [[nodiscard]] std::uint64_t bulk_start(std::size_t length) const noexcept
    {
        const std::size_t left = bulk_.size - bulk_offset(bulk_used_);
        return left < length ? bulk_used_ + left : bulk_used_;
    }
    [[nodiscard]] RequestRing& ring() const noexcept { return connection_.layout().requests; }
    [[nodiscard]] std::byte* data_of(std::uint64_t position,
                                     const InFlight& request) const noexcept;
    InFlight* begin_request(WorkIndex work, RequestRing::Verb verb, Range remote,
                            std::byte* result);
    void publish(InFlight& request, const Key& key, unsigned flags = 0);
    void collect_responses();
    void deliver(const InFlight& request, std::uint64_t position);
    [[gnu::cold]] void fail(const InFlight& request, ucs_status_t status);

    const Connection& connection_;
    DistanceMeter& distance_;
    WorkerState& worker_;
    SendQueue& queue_;
    Counters& counters_;
    std::uint64_t sent_ = 0;
    std::uint64_t collected_ = 0;
    std::uint64_t cancelled_ = 0;
    Bytes bulk_{ring().bulk.data(), RequestRing::bulk_size};
    std::uint64_t bulk_carried_ = 0;
    std::uint64_t bulk_used_ = 0;
    std::uint64_t bulk_freed_ = 0;
    std::uint64_t after_last_posted_put_ = 0;
    PipelinePolicy pipeline_;
    unsigned polls_to_skip_ = 0;
    unsigned backoff_ = 0;
    bool target_has_gone_ = false;
    bool has_revoked_put_ = false;
    bool pull_was_refused_ = false;
    std::unique_ptr<std::array<InFlight, RequestRing::slot_count>> in_flight_;  // By slot.
};

}  // namespace zipc::host
