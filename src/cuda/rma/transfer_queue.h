#pragma once

#include "copy/batch.h"
#include "copy/pieces.h"
#include "cuda/export/window.h"
#include "cuda/rma/stream.h"
#include "cuda/runtime/remote_key.h"
#include "uct/send_queue.h"

namespace zipc::cuda {

// One contiguous piece of an operation, checked against its key and its local registration.
struct Piece {
    Range local;
    Residence residence;
    Target target;
};

// A worker's streams: for each device, one per channel, made on first use.
class Streams {
public:
    explicit Streams(Runtime& runtime) noexcept : runtime_(runtime) {}

    // Replaces a stream that has gone with a reset of its context.
    Result<std::shared_ptr<Stream>> get(const std::shared_ptr<Context>& context, Channel channel);

private:
    Runtime& runtime_;
    std::map<std::pair<CUdevice, Channel>, std::shared_ptr<Stream>> streams_;
};

// One endpoint's transfers, from posting to completion, which come in the order of posting.
// A batch that is still open must be submitted by the next progress, flush, fence or arm.
class TransferQueue {
public:
    TransferQueue(Runtime& runtime, Streams& streams, Counters& counters, Channel home) noexcept
        : runtime_(runtime),
          streams_(streams),
          counters_(counters),
          channels_(runtime.settings.streams, home)
    {
    }

    // If it fails, nothing was queued. Trouble after that shows in failure() and the completions.
    Outcome post(Direction direction, const std::vector<Piece>& pieces, uct_completion_t* done);
    void submit();

    // Completes `done` after all that has been submitted.
    void complete_after_all(uct_completion_t& done, uct::WorkKind kind);

    // Whether the oldest work request has ended. Its completion may destroy the endpoint.
    [[nodiscard]] bool has_finished();
    void complete_oldest();

    void wait_for_all() noexcept;

    // False if the caller must not sleep.
    [[nodiscard]] bool arm(const std::shared_ptr<const Alarm>& alarm);

    [[nodiscard]] bool is_idle() const noexcept { return batch_.empty() && queue_.empty(); }
    [[nodiscard]] bool is_full() const noexcept { return queue_.size() >= max_queued; }

    // Once a copy has failed, so does all that completes after it.
    [[nodiscard]] ucs_status_t failure() const noexcept { return failure_; }
    void fail(ucs_status_t status) noexcept { failure_ = failure_ == UCS_OK ? status : failure_; }

private:
    static constexpr std::size_t max_queued = 8192;

    // What an operation with revocable keys needs until its copies have ended.
    struct Revocable {
        std::vector<RemoteWindow> read;
        std::vector<std::unique_ptr<RevocablePuts::Put>> written;
    };

    // An operation, or the first copies of one. The oldest entry of a batch waits for all of it.
    struct WorkRequest {
        std::shared_ptr<Stream> stream;  // Null if there is no copy to wait for.
        StreamMark mark{};
        std::unique_ptr<Revocable> revocable;
    };

    // A piece, or a part of one, with all that it needs in order to be queued.
    struct Ready {
        Copy copy;
        Range written;
        std::shared_ptr<Stream> stream;
        Imports::Lease lease;
        Address local_allocation;
        bool kernel_can_reach;
        bool must_go_alone;
    };

    Outcome prepare(Direction direction, const Piece& piece,
                    const std::shared_ptr<Context>& context);
    Outcome stage(Direction direction);
    Result<std::unique_ptr<Revocable>> begin_revocable(Direction direction,
                                                       const std::vector<Piece>& pieces);
    void submit_revocable(std::unique_ptr<Revocable> revocable, uct::WorkIndex first,
                          uct_completion_t* done);
    void append(Direction direction, Ready ready);

    Runtime& runtime_;
    Streams& streams_;
    Counters& counters_;
    const ChannelMap channels_;
    ucs_status_t failure_ = UCS_OK;
    uct::SendQueue<WorkRequest> queue_;  // Those not yet issued are the open batch.

    // Of the operation being posted.
    std::vector<Ready> ready_;
    std::vector<StagedCopy> unmapped_;
    Error why_unmapped_{};

    // The open batch.
    Batch batch_;
    std::shared_ptr<Stream> stream_;
    std::shared_ptr<Context> context_;
    Direction direction_ = Direction::put;
    bool kernel_can_reach_ = true;
    Address last_local_allocation_{};
    std::vector<Imports::Lease> leases_;
};

}  // namespace zipc::cuda
