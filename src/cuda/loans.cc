#include "cuda/loans.h"

#include <algorithm>

namespace zipc::cuda {

Loans::Loans(Server& server)
    : service_(server.serve<LoanReturn>([this](const LoanReturn& request, Server::Call& call) {
          take_back(request.allocation, call.presence());
          return Outcome(Done{});
      }))
{
}

void Loans::add(std::shared_ptr<const WindowTable::Listing> allocation, Server::Presence borrower)
{
    const std::lock_guard lock(mutex_);
    loans_.remove_if([](const Loan& loan) { return loan.given_up || loan.borrower.expired(); });
    loans_.push_back({std::move(allocation), std::move(borrower)});
}

void Loans::take_back(WindowId allocation, const Server::Presence& borrower)
{
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(loans_.begin(), loans_.end(), [&](const Loan& loan) {
        return loan.allocation->name().id == allocation && loan.borrower.lock() == borrower.lock();
    });
    if (found != loans_.end()) {
        loans_.erase(found);
    }
}

void Loans::wait_for_revoked(std::chrono::milliseconds limit) noexcept
{
    const auto deadline = std::chrono::steady_clock::now() + limit;
    for (bool waiting = true, late = false; waiting && !late;) {
        late = std::chrono::steady_clock::now() >= deadline;
        if (const std::unique_lock lock{mutex_, std::try_to_lock}) {
            waiting = false;
            for (Loan& loan : loans_) {
                if (!loan.given_up && !loan.borrower.expired() && loan.allocation->is_revoked()) {
                    waiting = true;
                    loan.given_up = late;
                }
            }
        }
        if (waiting) {
            std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
    }
}

}  // namespace zipc::cuda
