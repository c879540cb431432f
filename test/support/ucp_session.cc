#include "support/ucp_session.h"

#include "base/ids.h"
#include "support/observe.h"

namespace zipc::test {
namespace {

const ucp_request_param_t plain{};

}  // namespace

unsigned ucx_minor()
{
    unsigned major = 0;
    unsigned minor = 0;
    unsigned patch = 0;
    ucp_get_version(&major, &minor, &patch);
    return minor;
}

// Before 1.16 there is no other, and no setting.
void ask_for_the_weak_fence()
{
    if (ucx_minor() >= 16) {
        set_variable("UCX_FENCE_MODE", "weak");
    }
}

ucp_request_param_t with_handle(ucp_mem_h handle)
{
    ucp_request_param_t params{};
    params.op_attr_mask = handle != nullptr ? UCP_OP_ATTR_FIELD_MEMH : 0;
    params.memh = handle;
    return params;
}

UcpSession::UcpSession(ucs_thread_mode_t threads, std::uint64_t more_features,
                       std::uint64_t features)
{
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = features | more_features;
    must(ucp_init(&params, nullptr, &context));
    ucp_worker_params_t worker_params{};
    worker_params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    worker_params.thread_mode = threads;
    must(ucp_worker_create(context, &worker_params, &worker));
}

UcpSession::~UcpSession()
{
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

Blob UcpSession::address() const
{
    ucp_address_t* own = nullptr;
    std::size_t size = 0;
    must(ucp_worker_get_address(worker, &own, &size));
    Blob copy(reinterpret_cast<std::byte*>(own), reinterpret_cast<std::byte*>(own) + size);
    ucp_worker_release_address(worker, own);
    return copy;
}

ucp_ep_h UcpSession::connect(const Blob& peer) const
{
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    if (error_mode == UCP_ERR_HANDLING_MODE_PEER) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_mode = error_mode;
        params.err_handler = {
            [](void* count, ucp_ep_h, ucs_status_t) { ++*static_cast<unsigned*>(count); },
            &failed_endpoints};
    }
    params.address = reinterpret_cast<const ucp_address_t*>(peer.data());
    ucp_ep_h ep = nullptr;
    must(ucp_ep_create(worker, &params, &ep));
    return ep;
}

ucp_ep_h UcpSession::pair_up(const Wire& wire) const
{
    wire.send(address());
    ucp_ep_h ep = connect(wire.receive());
    meet(wire);
    return ep;
}

void UcpSession::wait(const Wire& wire) const
{
    spin_until([&] { return ucp_worker_progress(worker) == 0 && wire.has_input(); });
    wire.wait();
}

void UcpSession::meet(const Wire& wire) const
{
    wire.signal();
    wait(wire);
}

ucs_status_t UcpSession::finish(ucs_status_ptr_t request) const
{
    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }
    ucs_status_t status = UCS_INPROGRESS;
    spin_until([&] {
        ucp_worker_progress(worker);
        status = ucp_request_check_status(request);
        return status != UCS_INPROGRESS;
    });
    ucp_request_free(request);
    return status;
}

void UcpSession::flush(ucp_ep_h ep) const
{
    must(finish(ucp_ep_flush_nbx(ep, &plain)));
}

void UcpSession::close_by_force(ucp_ep_h ep) const
{
    ucp_request_param_t force{};
    force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    force.flags = UCP_EP_CLOSE_FLAG_FORCE;
    must(finish(ucp_ep_close_nbx(ep, &force)));
}

void UcpSession::send(ucp_ep_h ep, Bytes message, ucp_tag_t tag) const
{
    must(finish(ucp_tag_send_nbx(ep, message.data, message.size, tag, &plain)));
}

void UcpSession::receive(Bytes message, ucp_tag_t tag) const
{
    must(finish(ucp_tag_recv_nbx(worker, message.data, message.size, tag, ~ucp_tag_t{0}, &plain)));
}

UcpWindow::UcpWindow(const UcpSession& session, Bytes bytes, bool allocate)
    : context_(session.context), bytes_(bytes)
{
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                        UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    params.address = bytes.data;
    params.length = bytes.size;
    params.flags =
        allocate ? UCP_MEM_MAP_ALLOCATE | (bytes.data != nullptr ? UCP_MEM_MAP_FIXED : 0) : 0;
    must(ucp_mem_map(context_, &params, &handle_));
    if (allocate) {
        ucp_mem_attr_t attributes{};
        attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
        must(ucp_mem_query(handle_, &attributes));
        bytes_.data = static_cast<std::byte*>(attributes.address);
    }
}

UcpWindow::~UcpWindow()
{
    ucp_mem_unmap(context_, handle_);
}

Offer UcpWindow::offer() const
{
    std::byte* key = nullptr;
    std::size_t size = 0;
    must(ucp_rkey_pack(context_, handle_, reinterpret_cast<void**>(&key), &size));
    Offer offer{raw(address_of(bytes_.data)), {key, key + size}};
    ucp_rkey_buffer_release(key);
    return offer;
}

UcpRemote::UcpRemote(const UcpSession& session, ucp_ep_h ep, const Offer& offer)
    : session_(session), ep_(ep), address_(offer.address)
{
    must(ucp_ep_rkey_unpack(ep, offer.key.data(), &key_));
}

ucs_status_t UcpRemote::put(Bytes local, std::size_t offset) const
{
    const ucs_status_t status =
        session_.finish(ucp_put_nbx(ep_, local.data, local.size, address_ + offset, key_, &plain));
    session_.flush(ep_);
    return status;
}

ucs_status_t UcpRemote::get(Bytes local, std::size_t offset) const
{
    return session_.finish(
        ucp_get_nbx(ep_, local.data, local.size, address_ + offset, key_, &plain));
}

ucs_status_t UcpRemote::pointer(std::byte** local) const
{
    return ucp_rkey_ptr(key_, address_, reinterpret_cast<void**>(local));
}

}  // namespace zipc::test
