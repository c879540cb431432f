#pragma once

#include "host/mem/runtime.h"

namespace zipc::host {

// The target's share in one connection's large copies. Only progress uses it.
class CopyAssist {
public:
    CopyAssist(SharedCopyJob& job, const IfaceAddress& initiator) noexcept
        : job_(job), address_(initiator)
    {
    }

    [[nodiscard]] bool has_offer() const noexcept { return job_.offer.is_offered(); }

    void decline() noexcept { job_.is_declined = true; }

    // Copies parts until about `budget` bytes are done, and gives their number.
    std::size_t assist(Runtime& runtime, std::size_t budget);

private:
    enum class Turn { more_to_do, finished, failed };

    Turn copy_parts(Runtime& runtime, std::size_t budget, std::size_t& copied);
    bool can_reach_initiator(Runtime& runtime);
    bool read_job(Runtime& runtime);

    SharedCopyJob& job_;
    const IfaceAddress address_;
    std::shared_ptr<Peer> initiator_;

    SharedCopyJob::Description description_{};
    std::vector<Piece> pieces_;  // Seen from this side. Empty if the job is not to be touched.
    Range window_range_;
    bool is_allocated_ = false;
    std::optional<RemoteWindow> buffer_;
};

}  // namespace zipc::host
