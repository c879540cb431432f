#pragma once

#include "base/bytes.h"
#include "base/ids.h"
#include "tools/common/library.h"

#include <ucp/api/ucp.h>

#include <vector>

namespace zipc::tool {

using Blob = std::vector<std::byte>;

// One UCP worker with one window and one endpoint. UCP's public ABI is the same in every release,
// so this drives whichever it is given. Failures throw std::runtime_error.
class UcpPeer {
public:
    UcpPeer(const std::string& libucp, std::uint64_t features);

    // With no address, UCX allocates the memory.
    Bytes expose(Bytes memory);

    [[nodiscard]] Blob address() const;
    [[nodiscard]] Blob key() const;
    void connect(const Blob& address);
    void unpack(const Blob& key, Address base);

    // These are posted, to the start of the peer's window.
    void get(Bytes local) { post(get_(ep_, local.data, local.size, raw(base_), key_, &plain_)); }
    void put(Bytes local) { post(put_(ep_, local.data, local.size, raw(base_), key_, &plain_)); }
    void flush() { wait_for(flush_(ep_, &plain_)); }
    void progress() { progress_(worker_); }

    // These wait.
    std::uint64_t fetch_and_add(std::uint64_t amount);
    void send(const Blob& message);
    Blob receive(std::size_t length);

    // Each needs the peer to have taken the step before.
    void disconnect();
    void close();

private:
    void post(ucs_status_ptr_t request);
    void wait_for(ucs_status_ptr_t request);
    void must(ucs_status_t status, const char* action) const;

    const Library ucp_;
    decltype(&ucp_get_nbx) const get_ = ZIPC_FIND(ucp_, ucp_get_nbx);
    decltype(&ucp_put_nbx) const put_ = ZIPC_FIND(ucp_, ucp_put_nbx);
    decltype(&ucp_ep_flush_nbx) const flush_ = ZIPC_FIND(ucp_, ucp_ep_flush_nbx);
    decltype(&ucp_worker_progress) const progress_ = ZIPC_FIND(ucp_, ucp_worker_progress);
    decltype(&ucp_request_check_status) const status_of_ =
        ZIPC_FIND(ucp_, ucp_request_check_status);
    decltype(&ucp_request_free) const free_ = ZIPC_FIND(ucp_, ucp_request_free);
    const ucp_request_param_t plain_{};

    ucp_context_h context_ = nullptr;
    ucp_worker_h worker_ = nullptr;
    ucp_mem_h window_ = nullptr;
    ucp_ep_h ep_ = nullptr;
    ucp_rkey_h key_ = nullptr;
    Address base_{};
};

}  // namespace zipc::tool
