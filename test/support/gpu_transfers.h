#pragma once

#include "support/gpu.h"
#include "support/uct_session.h"

namespace zipc::test {

// Counts the completions of the operations that it is given to.
struct Completions : uct_completion_t {
    Completions();

    // Expects one more completion if the status says that the operation is under way.
    ucs_status_t track(ucs_status_t posted);
    [[nodiscard]] bool are_all_in() const { return count == 1; }
};

// Posts zero-copy operations between a registered local buffer and a peer's window.
class GpuTransfers {
public:
    GpuTransfers(const UctSession& session, Bytes local)
        : session_(session), window_(session, local)
    {
    }

    // Each waits while there are no resources, and gives UCS_INPROGRESS once it is posted.
    ucs_status_t put(const UctRemote& remote, Bytes local, std::size_t offset = 0);
    ucs_status_t get(const UctRemote& remote, Bytes local, std::size_t offset = 0);

    // Waits for all completions, and gives the first error among them.
    ucs_status_t finish();

    [[nodiscard]] uct_mem_h handle() const { return window_.handle(); }

    Completions completions;

private:
    ucs_status_t post(uct_ep_put_zcopy_func_t operation, const UctRemote& remote, Bytes local,
                      std::size_t offset);

    const UctSession& session_;
    UctWindow window_;
};

}  // namespace zipc::test
