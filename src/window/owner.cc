#include "window/owner.h"

namespace zipc {

Result<std::shared_ptr<Owner>> Owner::greet(ProcessId id, std::unique_ptr<Link> link,
                                            Link::Timeout timeout)
{
    const auto answer = link->call(TableRequest{id}, timeout);
    if (!answer) {
        return answer.error();
    }
    auto table = TableView::map(answer->files[0]);
    if (!table) {
        return table.error();
    }
    return std::shared_ptr<Owner>(
        new Owner(id, std::move(link), std::move(*table), answer->reply.landmark));
}

bool Owner::probe_again() const noexcept
{
    return is_shortage(shut_out_by()) && (shut_out_by_ = memory_.probe()) == 0;
}

ucs_status_t Owner::report(const Error& error, WindowId window) const
{
    if (!error.text.empty()) {
        const bool is_new = error.status == UCS_ERR_CONNECTION_RESET && !is_alive()
                                ? refusals_.take_turn("departure")
                                : refusals_.take_turn(error.text, raw(window));
        log(is_new ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DEBUG, error.text);
    }
    return error.status;
}

Error Owner::departure() const
{
    return failure(UCS_ERR_CONNECTION_RESET,
                   "pid %d has exited or closed UCX; close the endpoint to it", link_->pid());
}

}  // namespace zipc
