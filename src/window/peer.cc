#include "window/peer.h"

#include "base/log.h"

namespace zipc {

bool Peer::probe() const noexcept
{
    if (!is_shortage(shut_out_by())) {
        return false;
    }
    const int code = shut_out_by_ = memory_.probe();
    ZIPC_DEBUG("the kernel path to pid %d is %s", rpc_.pid(), code == 0 ? "open" : "closed");
    return code == 0;
}

ucs_status_t Peer::report(const Error& error, WindowId window) const
{
    if (!error.text.empty()) {
        const bool is_new = error.status == UCS_ERR_CONNECTION_RESET && !is_alive()
                                ? refusals_.take_turn("departure")
                                : refusals_.take_turn(error.text, raw(window));
        log(is_new ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DEBUG, error.text);
    }
    return error.status;
}

Error Peer::departure() const
{
    return failure(UCS_ERR_CONNECTION_RESET,
                   "pid %d has exited or closed UCX; close the endpoint to it", rpc_.pid());
}

}  // namespace zipc
