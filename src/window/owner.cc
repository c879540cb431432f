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
    auto memory = ProcessMemory::probe(link->pid(), answer->reply.landmark, id);
    return std::shared_ptr<Owner>(
        new Owner(id, std::move(link), std::move(*table), std::move(memory)));
}

Error Owner::departure() const
{
    return failure(UCS_ERR_CONNECTION_RESET,
                   "pid %d has exited or closed UCX; close the endpoint to it", link_->pid());
}

}  // namespace zipc
