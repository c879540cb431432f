#pragma once

#include "cuda/iface.h"
#include "uct/endpoint_thunks.h"
#include "uct/pending_queue.h"

namespace zipc::cuda {

// A connection to a peer's GPU memory. The peer's interface takes no part in transfers.
class Endpoint : public uct::EndpointBase {
public:
    using RemoteKey = cuda::RemoteKey;
    using Target = cuda::Target;

    static Result<std::unique_ptr<Endpoint>> connect(Iface& iface, const IfaceAddress& peer);

    // Waits for copies under way: nothing is written after an endpoint has gone.
    ~Endpoint();

    ucs_status_t put(uct::IoVector local, Target target, uct_completion_t* done)
    {
        return post_vector(Direction::put, local, target, done);
    }
    ucs_status_t get(uct::IoVector local, Target target, uct_completion_t* done)
    {
        return post_vector(Direction::get, local, target, done);
    }

    // for_each_piece(visit) calls visit(local, handle, target) for each piece.
    template <typename ForEachPiece>
    ucs_status_t transfer_scattered(Direction direction, const ForEachPiece& for_each_piece,
                                    uct_completion_t* done)
    {
        return post(direction, for_each_piece, done);
    }

    // Ends an operation that has nothing left to do, after all earlier ones.
    ucs_status_t complete_from_progress(uct_completion_t& done);

    // A copy that the driver has cannot be recalled, so cancelling waits too.
    ucs_status_t flush(uct::FlushKind kind, uct_completion_t* done);
    ucs_status_t fence();
    void check_peer() noexcept;
    [[nodiscard]] bool has_unreported_loss() const noexcept
    {
        return transfers_.failure() == UCS_OK && !owner_->is_alive();
    }

    ucs_status_t queue(uct_pending_req_t& request) noexcept
    {
        progress_link_.join();
        return pending_.add(request, is_ready());
    }
    uct_pending_req_t* take_queued() noexcept { return pending_.take(); }

    // Submits, completes, and runs queued requests.
    unsigned resume();

    // False if resume() has something to do now.
    [[nodiscard]] bool arm(const std::shared_ptr<const Alarm>& alarm);

private:
    Endpoint(Iface& iface, const IfaceAddress& peer, std::shared_ptr<Peer> owner)
        : EndpointBase(peer),
          iface_(iface),
          owner_(std::move(owner)),
          counters_(owner_->name()),
          access_(owner_->id()),
          transfers_(iface.runtime(), iface.streams(), counters_, iface.next_home_channel()),
          pending_(iface.progress_list()),
          progress_link_(iface.progress_list(), *this)
    {
    }

    // Every piece is checked before any is queued.
    template <typename ForEachPiece>
    ucs_status_t post(Direction direction, const ForEachPiece& for_each_piece,
                      uct_completion_t* done)
    {
        if (pending_.blocks_new_work() || !is_ready()) {
            return UCS_ERR_NO_RESOURCE;
        }
        pieces_.clear();
        access_.start_operation();
        const ucs_status_t status =
            for_each_piece([this](Bytes local, uct_mem_h handle, Target target) {
                return admit({address_of(local.data), local.size}, static_cast<Window*>(handle),
                             target);
            });
        return status != UCS_OK || pieces_.empty() ? status : post_admitted(direction, done);
    }

    ucs_status_t post_vector(Direction direction, uct::IoVector local, Target target,
                             uct_completion_t* done);
    ucs_status_t admit(Range local, Window* registration, Target target);
    ucs_status_t post_admitted(Direction direction, uct_completion_t* done);
    ucs_status_t refuse(const Error& error, WindowId window = WindowId::none);
    void hold_later_operations();
    [[nodiscard]] bool is_ready() noexcept;

    Iface& iface_;
    const std::shared_ptr<Peer> owner_;
    Counters counters_;
    uct::AccessCheck<RemoteKey> access_;
    TransferQueue transfers_;
    std::vector<Piece> pieces_;  // Of the operation being posted.
    bool fenced_ = false;
    bool failure_told_ = false;
    uct::PendingQueue<Endpoint> pending_;
    uct::ProgressList<Endpoint>::Link progress_link_;
};

}  // namespace zipc::cuda
