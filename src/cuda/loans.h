#pragma once

#include "peer/server.h"
#include "window/table.h"

#include <list>

namespace zipc::cuda {

// Tells an owner that one import of its pool allocation has been freed. It gets no reply.
struct LoanReturn {
    static constexpr Topic topic = Topic::gpu_loan_return;
    WindowId allocation;
};

// The pool allocations that peers have imported. CUDA requires importers to free those before the
// owner does, so the owner's free waits for them.
class Loans {
public:
    explicit Loans(Server& server);

    void add(std::shared_ptr<const WindowTable::Listing> allocation, Server::Presence borrower);
    void take_back(WindowId allocation, const Server::Presence& borrower);

    // Waits until no revoked allocation is on loan; those that outlast the limit are given up. It
    // never blocks on a lock and does not allocate, so it can run inside the application's free.
    void wait_for_revoked(std::chrono::milliseconds limit) noexcept;

private:
    struct Loan {
        std::shared_ptr<const WindowTable::Listing> allocation;
        Server::Presence borrower;
        bool given_up = false;
    };

    std::mutex mutex_;
    std::list<Loan> loans_;
    Subscription service_;
};

}  // namespace zipc::cuda
