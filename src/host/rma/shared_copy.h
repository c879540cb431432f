#pragma once

#include "host/rma/worker_state.h"
#include "host/shm/connection.h"

namespace zipc::host {

// Offers the target parts of one large copy at a time.
class SharedCopy {
public:
    SharedCopy(const Connection& connection, WorkerState& worker, Counters& counters) noexcept
        : connection_(connection), worker_(worker), runtime_(worker.runtime), counters_(counters)
    {
    }

    // Whether both sides let the target copy for us.
    [[nodiscard]] bool is_allowed() const noexcept
    {
        return runtime_.settings.owner_parts && !job().is_declined.load(std::memory_order_relaxed);
    }
    [[nodiscard]] bool target_would_help() const noexcept;
    [[nodiscard]] bool is_worth_offering(std::size_t length) const noexcept;

    // In a *swap*, two far peers that get from each other each copy the other's transfer first. The
    // bytes are then read on the core that has just written them, and stay in its cache alone.
    enum class Order : bool { own_first, swap_first };

    // Returns when no part is left to claim. The target may then still be copying one.
    void copy(Direction direction, Pieces pieces, RunLength run, const Key& key,
              const SplitJob::CopyPart& copy_part, Order order);

    // A claimed part ends only when the target is done with it, or has exited.
    enum class End { not_yet, whole, part_missing };
    [[nodiscard]] End try_to_end() noexcept;

private:
    [[nodiscard]] SharedCopyJob& job() const noexcept { return connection_.layout().shared_copy; }
    void swap();
    void offer(SharedCopyJob::Description description, Pieces pieces);

    const Connection& connection_;
    WorkerState& worker_;
    Runtime& runtime_;
    Counters& counters_;
    std::uint64_t jobs_offered_ = 0;
    std::size_t length_ = 0;
};

}  // namespace zipc::host
