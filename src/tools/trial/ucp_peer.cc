#include "tools/trial/ucp_peer.h"

#define UCP(function) ZIPC_FIND(ucp_, function)

namespace zipc::tool {

UcpPeer::UcpPeer(const std::string& libucp, std::uint64_t features) : ucp_(libucp)
{
    unsigned major = 0;
    unsigned minor = 0;
    unsigned patch = 0;
    UCP(ucp_get_version)(&major, &minor, &patch);
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = features;
    must(UCP(ucp_init_version)(major, minor, &params, nullptr, &context_), "start");
    const ucp_worker_params_t defaults{};
    must(UCP(ucp_worker_create)(context_, &defaults, &worker_), "create a worker");
}

Bytes UcpPeer::expose(Bytes memory)
{
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                        UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    params.address = memory.data;
    params.length = memory.size;
    params.flags = memory.data == nullptr ? UCP_MEM_MAP_ALLOCATE : 0;
    must(UCP(ucp_mem_map)(context_, &params, &window_), "map memory");
    ucp_mem_attr_t mapped{};
    mapped.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    must(UCP(ucp_mem_query)(window_, &mapped), "query memory");
    return {memory.data != nullptr ? memory.data : static_cast<std::byte*>(mapped.address),
            memory.size};
}

Blob UcpPeer::address() const
{
    ucp_address_t* packed = nullptr;
    std::size_t length = 0;
    must(UCP(ucp_worker_get_address)(worker_, &packed, &length), "give its address");
    const auto* start = reinterpret_cast<const std::byte*>(packed);
    Blob copy(start, start + length);
    UCP(ucp_worker_release_address)(worker_, packed);
    return copy;
}

Blob UcpPeer::key() const
{
    void* packed = nullptr;
    std::size_t length = 0;
    must(UCP(ucp_rkey_pack)(context_, window_, &packed, &length), "pack a key");
    const auto* start = static_cast<const std::byte*>(packed);
    Blob copy(start, start + length);
    UCP(ucp_rkey_buffer_release)(packed);
    return copy;
}

void UcpPeer::connect(const Blob& address)
{
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    must(UCP(ucp_ep_create)(worker_, &params, &ep_), "connect");
}

void UcpPeer::unpack(const Blob& key, Address base)
{
    must(UCP(ucp_ep_rkey_unpack)(ep_, key.data(), &key_), "unpack a key");
    base_ = base;
}

std::uint64_t UcpPeer::fetch_and_add(std::uint64_t amount)
{
    std::uint64_t before = 0;
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    params.datatype = ucp_dt_make_contig(sizeof(amount));
    params.reply_buffer = &before;
    wait_for(UCP(ucp_atomic_op_nbx)(ep_, UCP_ATOMIC_OP_ADD, &amount, 1, raw(base_), key_, &params));
    return before;
}

void UcpPeer::send(const Blob& message)
{
    wait_for(UCP(ucp_tag_send_nbx)(ep_, message.data(), message.size(), 0, &plain_));
}

Blob UcpPeer::receive(std::size_t length)
{
    Blob message(length);
    wait_for(UCP(ucp_tag_recv_nbx)(worker_, message.data(), length, 0, 0, &plain_));
    return message;
}

void UcpPeer::disconnect()
{
    UCP(ucp_rkey_destroy)(key_);
    wait_for(UCP(ucp_ep_close_nbx)(ep_, &plain_));
}

void UcpPeer::close()
{
    UCP(ucp_worker_destroy)(worker_);
    must(UCP(ucp_mem_unmap)(context_, window_), "unmap memory");
    UCP(ucp_cleanup)(context_);
}

void UcpPeer::post(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        free_(request);
    } else {
        must(UCS_PTR_STATUS(request), "post a transfer");
    }
}

void UcpPeer::wait_for(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        return must(UCS_PTR_STATUS(request), "start an operation");
    }
    while (status_of_(request) == UCS_INPROGRESS) {
        progress();
    }
    must(status_of_(request), "complete an operation");
    free_(request);
}

void UcpPeer::must(ucs_status_t status, const char* action) const
{
    if (unlikely(status != UCS_OK)) {
        throw std::runtime_error(std::string("UCX could not ") + action + ": " +
                                 UCP(ucs_status_string)(status));
    }
}

}  // namespace zipc::tool
