#include "support/gpu_transfers.h"

#include "uct/abi.h"

#include <utility>

namespace zipc::test {

// The count starts at one, so the callback would run only if something completed twice.
Completions::Completions() : uct_completion_t{[](uct_completion_t*) { std::abort(); }, 1, UCS_OK} {}

ucs_status_t Completions::track(ucs_status_t posted)
{
    count += posted == UCS_INPROGRESS ? 1 : 0;
    return posted;
}

ucs_status_t GpuTransfers::put(const UctRemote& remote, Bytes local, std::size_t offset)
{
    return post(remote.ep->iface->ops.ep_put_zcopy, remote, local, offset);
}

ucs_status_t GpuTransfers::get(const UctRemote& remote, Bytes local, std::size_t offset)
{
    const bool was_well = completions.status == UCS_OK;
    const ucs_status_t status = post(remote.ep->iface->ops.ep_get_zcopy, remote, local, offset);
    // There, a refusal comes by way of the completion.
    return abi::ucp_cannot_fail_gets && was_well && completions.status != UCS_OK ? finish()
                                                                                 : status;
}

ucs_status_t GpuTransfers::post(uct_ep_put_zcopy_func_t operation, const UctRemote& remote,
                                Bytes local, std::size_t offset)
{
    const uct_iov_t iov{local.data, local.size, handle(), 0, 1};
    const auto attempt = [&] {
        return operation(remote.ep, &iov, 1, remote.address + offset, remote.key.rkey,
                         &completions);
    };
    ucs_status_t status = attempt();
    if (status == UCS_ERR_NO_RESOURCE) {
        session_.progress_until([&] { return (status = attempt()) != UCS_ERR_NO_RESOURCE; });
    }
    return completions.track(status);
}

ucs_status_t GpuTransfers::finish()
{
    session_.progress_until([this] { return completions.are_all_in(); });
    return std::exchange(completions.status, UCS_OK);
}

}  // namespace zipc::test
