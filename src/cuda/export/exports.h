#pragma once

#include "cuda/driver/free_hook.h"
#include "cuda/driver/reaper.h"
#include "cuda/export/allocation.h"
#include "cuda/ipc/cuda_ipc.h"
#include "cuda/ipc/pool_importers.h"
#include "window/local_process.h"

#include <set>

namespace zipc::cuda {

// The owner's side of GPU memory: it lists allocations, and revokes them when they are freed. An
// allocation stays listed after its last window, so that peers keep their mappings from one
// registration to the next. Threads may share it.
class Exports {
public:
    struct Listed {
        Allocation allocation;
        WindowTable::Listing listing;
        PoolId pool;
    };
    using Place = std::pair<Address, std::size_t>;

    Exports(LocalProcess& process, Contexts& contexts, Reaper& reaper, CudaIpc& cuda_ipc);
    Exports(const Exports&) = delete;
    Exports& operator=(const Exports&) = delete;
    ~Exports();

    [[nodiscard]] LocalProcess& process() const noexcept { return process_; }
    [[nodiscard]] FreeHook& hook() noexcept { return hook_; }
    [[nodiscard]] PoolImporters& importers() noexcept { return importers_; }

    // It has no piece outside the window, so that unmapping a piece revokes no window beside it.
    Result<std::shared_ptr<const Listed>> allocation_under(Range window);
    Result<WindowTable::Listing> list_window(WindowFacts facts);

    // Null unless it is listed.
    [[nodiscard]] std::shared_ptr<const Listed> find(WindowId allocation);

    // Asks the driver, since not every way of freeing has a hook; and revokes it if it has gone.
    bool is_live(const Listed& listed, Range part);

private:
    using Allocations = std::map<WindowId, std::shared_ptr<const Listed>>;

    std::optional<WindowTable::Listing> list(Range allocation);
    void see_revocations_through() noexcept;
    PoolId pool_id_of(const Allocation& allocation);
    Allocations::iterator forget(Allocations::iterator entry);
    void forget_revoked();
    void forget_unused();
    bool review();
    void review_next_context();
    void review_next_piece();

    LocalProcess& process_;
    Contexts& contexts_;
    Reaper& reaper_;
    CudaIpc& cuda_ipc_;
    PoolImporters importers_;
    std::atomic<bool> has_revoked_{false};

    std::mutex mutex_;  // Guards all but the last two.
    Allocations by_id_;
    std::map<Place, std::shared_ptr<const Listed>> by_place_;
    std::map<CUcontext, std::set<WindowId>> legacy_by_context_;
    std::uint64_t pools_seen_ = 0;
    bool is_reviewing_ = false;  // Whether the reaper will call review() again by itself.
    Clock::time_point next_review_;
    std::uint64_t reviews_ = 0;
    CUcontext last_reviewed_context_ = nullptr;
    WindowId reviewed_allocation_ = WindowId::none;
    std::size_t next_reviewed_piece_ = 0;

    FreeHook hook_;
    Subscription review_;
};

}  // namespace zipc::cuda
