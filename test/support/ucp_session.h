#pragma once

#include "support/uct_session.h"

#include <ucp/api/ucp.h>

namespace zipc::test {

// That of the UCX that is loaded, which may be newer than the headers.
unsigned ucx_minor();

// Call it before UCP is opened.
void ask_for_the_weak_fence();

// For an operation on memory with that handle, which may be null.
ucp_request_param_t with_handle(ucp_mem_h handle);

// A UCP context and worker, through the public API. UCX_TLS decides what carries the traffic.
class UcpSession {
public:
    explicit UcpSession(ucs_thread_mode_t threads = UCS_THREAD_MODE_SINGLE,
                        std::uint64_t more_features = 0,
                        std::uint64_t features = UCP_FEATURE_TAG | UCP_FEATURE_RMA);
    UcpSession(const UcpSession&) = delete;
    UcpSession& operator=(const UcpSession&) = delete;
    ~UcpSession();

    [[nodiscard]] Blob address() const;
    [[nodiscard]] ucp_ep_h connect(const Blob& peer) const;

    // Swaps addresses and connects; the peer does the same.
    [[nodiscard]] ucp_ep_h pair_up(const Wire& wire) const;

    // Like Wire's calls of the same names, but the worker makes progress meanwhile.
    void wait(const Wire& wire) const;
    void meet(const Wire& wire) const;

    [[nodiscard]] ucs_status_t finish(ucs_status_ptr_t request) const;
    void flush(ucp_ep_h ep) const;
    void close_by_force(ucp_ep_h ep) const;
    void send(ucp_ep_h ep, Bytes message, ucp_tag_t tag = 0) const;
    void receive(Bytes message, ucp_tag_t tag = 0) const;

    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;

    // For endpoints made from now on.
    ucp_err_handling_mode_t error_mode = UCP_ERR_HANDLING_MODE_NONE;
    mutable unsigned failed_endpoints = 0;
};

class UcpWindow {
public:
    // UCX allocates the memory if `allocate` is set; otherwise it registers the bytes. An
    // allocation replaces what is at their address, unless that is null.
    UcpWindow(const UcpSession& session, Bytes bytes, bool allocate = false);
    UcpWindow(const UcpWindow&) = delete;
    UcpWindow& operator=(const UcpWindow&) = delete;
    ~UcpWindow();

    [[nodiscard]] Bytes bytes() const { return bytes_; }
    [[nodiscard]] ucp_mem_h handle() const { return handle_; }
    [[nodiscard]] Offer offer() const;

private:
    ucp_context_h context_;
    ucp_mem_h handle_ = nullptr;
    Bytes bytes_;
};

class UcpRemote {
public:
    UcpRemote(const UcpSession& session, ucp_ep_h ep, const Offer& offer);
    UcpRemote(const UcpRemote&) = delete;
    UcpRemote& operator=(const UcpRemote&) = delete;
    ~UcpRemote() { ucp_rkey_destroy(key_); }

    // Each waits until the bytes have arrived.
    [[nodiscard]] ucs_status_t put(Bytes local, std::size_t offset = 0) const;
    [[nodiscard]] ucs_status_t get(Bytes local, std::size_t offset = 0) const;
    [[nodiscard]] ucs_status_t pointer(std::byte** local) const;
    [[nodiscard]] ucp_rkey_h key() const { return key_; }

private:
    const UcpSession& session_;
    ucp_ep_h ep_;
    std::uint64_t address_;
    ucp_rkey_h key_ = nullptr;
};

}  // namespace zipc::test
