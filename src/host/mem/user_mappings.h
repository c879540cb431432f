#pragma once

#include "host/mem/shared_region.h"
#include "window/local_process.h"

#include <ucm/api/ucm.h>

namespace zipc::host {

// Asks an owner to find out whether a window can be mapped. The answer appears in its table.
struct UserMappingInquiry {
    static constexpr Opcode opcode = Opcode::user_mapping_inquiry;
    WindowName window;
};

// Asks an owner for the application's own shared memory under a window.
struct UserMappingRequest {
    static constexpr Opcode opcode = Opcode::user_mapping;
    struct Reply {
        std::size_t file_count;
        Range range;
        SharedPlace place;
    };
    WindowName window;
};

// The owner's side of windows that lie in shared memory which zipc did not allocate.
class UserMappings {
public:
    UserMappings(LocalProcess& process, const MemoryMap& map);
    UserMappings(const UserMappings&) = delete;
    UserMappings& operator=(const UserMappings&) = delete;
    ~UserMappings();

    // For a key of this length that is being packed. False unless any mapping that peers have of
    // the window is proved to show what its addresses now do.
    [[nodiscard]] bool may_be_mapped(WindowName window, std::size_t length);

private:
    // What lay under a window when it was found to be mappable.
    struct Finding {
        FilePosition start;
        unsigned proofs = 0;
    };

    static void on_unmap(ucm_event_type_t type, ucm_event_t* event, void* self) noexcept;
    Result<SharedRegion> examine(WindowName window, Range range);
    Outcome share(WindowName window, RpcServer::Call& call);
    void demote(Slot& slot) const noexcept;

    LocalProcess& process_;
    const MemoryMap& map_;
    const ForkStamp stamp_;
    bool hooked_ = false;

    std::mutex findings_mutex_;
    std::unordered_map<const Slot*, Finding> findings_;  // Each is made before it is published.

    Subscription inquiries_;
    Subscription requests_;
};

}  // namespace zipc::host
