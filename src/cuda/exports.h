#pragma once

#include "cuda/allocation.h"
#include "cuda/loans.h"
#include "cuda/reaper.h"
#include "uct/abi.h"
#include "window/node.h"

#include <ucm/api/ucm.h>

#include <set>

namespace zipc::cuda {

// The owner's side of GPU memory: it lists allocations, hands out their handles, and revokes them
// when they are freed. An allocation stays listed after its last window, so that peers keep their
// mappings from one registration to the next.
class Exports {
public:
    struct Listed {
        Allocation allocation;
        WindowTable::Listing listing;
        PoolId pool;
    };

    Exports(Node& node, Contexts& contexts, Reaper& reaper);
    Exports(const Exports&) = delete;
    Exports& operator=(const Exports&) = delete;
    ~Exports();

    [[nodiscard]] Node& node() const noexcept { return node_; }

    // Goes up whenever this process frees or unmaps GPU memory.
    [[nodiscard]] std::uint64_t frees() const noexcept { return frees_; }
    [[nodiscard]] bool counts_every_free() const noexcept
    {
        return hooked_ && abi::hooks_see_gpu_unmaps;
    }

    Result<std::shared_ptr<const Listed>> allocation_under(Range window);

    // Asks the driver, since not every way of freeing has a hook; and revokes it if it has gone.
    bool is_live(const Listed& listed, Range part) const;

    // Says why peers cannot map some memory, once for each reason.
    void warn_once(const Error& reason);

private:
    using Place = std::pair<Address, std::size_t>;

    static void on_free(ucm_event_type_t type, ucm_event_t* event, void* self) noexcept;
    void see_revocations_through() noexcept;
    PoolId pool_id_of(const Allocation& allocation);
    Outcome lend(const HandleRequest& request, Server::Call& call);
    Outcome send_handles(const Listed& listed, std::size_t first_piece, Server::Call& call);
    bool review_allocations();

    Node& node_;
    Contexts& contexts_;
    Reaper& reaper_;
    const ForkStamp stamp_;
    bool hooked_ = false;
    std::atomic<std::uint64_t> frees_{0};
    Loans loans_;

    std::mutex mutex_;  // Guards all below.
    std::map<WindowId, std::shared_ptr<const Listed>> by_id_;
    std::map<Place, std::shared_ptr<const Listed>> by_place_;
    WindowId next_to_review_ = WindowId::none;
    std::uint64_t pools_seen_ = 0;
    std::set<std::string> warnings_;

    Subscription review_;
    Subscription service_;
};

}  // namespace zipc::cuda
