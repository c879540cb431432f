#include "cuda/ipc/pool_importers.h"

#include <algorithm>

namespace zipc::cuda {

PoolImporters::PoolImporters(LocalProcess& process)
    : process_(process),
      service_(process.server().serve<ImportReleased>(
          [this](const ImportReleased& request, RpcServer::Call& call) {
              remove(request.allocation, call.caller());
              return Outcome(Done{});
          }))
{
}

void PoolImporters::add(std::shared_ptr<const WindowTable::Listing> allocation, ProcessId importer)
{
    const std::lock_guard lock(mutex_);
    const bool searches = importers_.size() >= next_search_at_;
    importers_.remove_if([&](const Importer& other) {
        return other.given_up || (searches && process_.has_exited(other.process));
    });
    next_search_at_ = searches ? 2 * importers_.size() : next_search_at_;
    importers_.push_back({std::move(allocation), importer});
}

void PoolImporters::remove(WindowId allocation, ProcessId importer)
{
    const std::lock_guard lock(mutex_);
    const auto found =
        std::find_if(importers_.begin(), importers_.end(), [&](const Importer& each) {
            return each.allocation->name().id == allocation && each.process == importer;
        });
    if (found != importers_.end()) {
        importers_.erase(found);
    }
}

void PoolImporters::wait_for_revoked(std::chrono::milliseconds limit) noexcept
{
    const auto deadline = std::chrono::steady_clock::now() + limit;
    for (bool waiting = true, late = false; waiting && !late;) {
        late = std::chrono::steady_clock::now() >= deadline;
        if (const std::unique_lock lock{mutex_, std::try_to_lock}) {
            waiting = false;
            for (Importer& importer : importers_) {
                if (!importer.given_up && importer.allocation->is_revoked()) {
                    importer.given_up = late || process_.has_exited(importer.process);
                    waiting = waiting || !importer.given_up;
                }
            }
        }
        if (waiting) {
            std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
    }
}

}  // namespace zipc::cuda
