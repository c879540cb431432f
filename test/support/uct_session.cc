#include "support/uct_session.h"

#include "support/completion.h"
#include "support/observe.h"
#include "support/pattern.h"
#include "support/uct_v2.h"

#include <poll.h>

#include <array>
#include <utility>

namespace zipc::test {
namespace {

// Uneven pieces, one of them empty.
std::vector<uct_iov_t> as_iov(Bytes bytes, Layout layout)
{
    if (layout != Layout::iov) {
        return {{bytes.data, bytes.size, nullptr, 0, 1}};
    }
    const std::size_t first = bytes.size / 7;
    const std::size_t second = bytes.size / 2;
    return {{bytes.data, first, nullptr, 0, 1},
            {nullptr, 0, nullptr, 0, 1},
            {bytes.data + first, second, nullptr, 0, 1},
            {bytes.data + first + second, bytes.size - first - second, nullptr, 0, 1}};
}

std::size_t pack(void* to, void* from)
{
    const Bytes& source = *static_cast<Bytes*>(from);
    std::copy(source.begin(), source.end(), static_cast<std::byte*>(to));
    return source.size;
}

void unpack(void* to, const void* from, std::size_t size)
{
    std::copy_n(static_cast<const std::byte*>(from), size, static_cast<std::byte*>(to));
}

ucs_status_t as_status(ssize_t packed, std::size_t expected)
{
    if (packed < 0) {
        return static_cast<ucs_status_t>(packed);
    }
    return static_cast<std::size_t>(packed) == expected ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED;
}

}  // namespace

void Offer::send(const Wire& wire) const
{
    wire.send_value(address);
    wire.send(key);
}

Offer Offer::receive(const Wire& wire)
{
    return {wire.receive_value<std::uint64_t>(), wire.receive()};
}

uct_component_h find_component(const std::string& name)
{
    uct_component_h* components = nullptr;
    unsigned count = 0;
    must(uct_query_components(&components, &count));
    uct_component_h found = nullptr;
    for (uct_component_h component : Span<uct_component_h>{components, count}) {
        uct_component_attr_t attributes{};
        attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
        must(uct_component_query(component, &attributes));
        found = name == attributes.name ? component : found;
    }
    uct_release_component_list(components);
    return found;
}

ucs_status_t open_domain(uct_component_h component, uct_md_h* md)
{
    if (component == nullptr) {
        throw std::runtime_error("UCX has not loaded zipc; run the tests with 'make check'");
    }
    uct_md_config_t* config = nullptr;
    ucs_status_t status = uct_md_config_read(component, nullptr, nullptr, &config);
    if (status == UCS_OK) {
        status = uct_md_open(component, "zipc", config, md);
        uct_config_release(config);
    }
    return status;
}

// Delegating makes the destructor run if a step throws.
UctSession::UctSession(const char* transport) : UctSession(find_component(transport))
{
    must(open_domain(component, &md));
    must(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async_));
    must(uct_worker_create(async_, UCS_THREAD_MODE_SINGLE, &worker));
    open_iface(transport);
    must(uct_iface_query(iface, &attributes));
    const auto deliver = [](void* self, void* data, std::size_t size, unsigned) {
        static_cast<UctSession*>(self)->on_message({static_cast<std::byte*>(data), size});
        return UCS_OK;
    };
    if ((attributes.cap.flags & UCT_IFACE_FLAG_CB_SYNC) != 0) {
        must(uct_iface_set_am_handler(iface, message_id, deliver, this, 0));
    }
    uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

void UctSession::open_iface(const char* transport)
{
    uct_iface_params_t params{};
    params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                        UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
    params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device = {transport, std::strstr(transport, "cuda") == nullptr ? "memory" : "cuda"};
    params.err_handler_arg = this;
    params.err_handler = [](void* self, uct_ep_h ep, ucs_status_t status) {
        static_cast<UctSession*>(self)->on_failure(ep, status);
        return UCS_OK;
    };
    uct_iface_config_t* config = nullptr;
    must(uct_md_iface_config_read(md, transport, nullptr, nullptr, &config));
    must(uct_iface_open(md, worker, &params, config, &iface));
    uct_config_release(config);
}

UctSession::~UctSession()
{
    for (uct_ep_h ep : endpoints_) {
        uct_ep_destroy(ep);
    }
    if (iface != nullptr) {
        uct_iface_close(iface);
    }
    if (md != nullptr) {
        uct_worker_destroy(worker);
        ucs_async_context_destroy(async_);
        uct_md_close(md);
    }
}

UctAddress UctSession::address() const
{
    UctAddress own{Blob(attributes.device_addr_len), Blob(attributes.iface_addr_len)};
    must(uct_iface_get_device_address(iface,
                                      reinterpret_cast<uct_device_addr_t*>(own.device.data())));
    must(uct_iface_get_address(iface, reinterpret_cast<uct_iface_addr_t*>(own.iface.data())));
    return own;
}

UctAddress UctSession::swap_addresses(const Wire& wire) const
{
    const UctAddress own = address();
    wire.send(own.device);
    wire.send(own.iface);
    return {wire.receive(), wire.receive()};
}

ucs_status_t UctSession::try_connect(const UctAddress& peer, uct_ep_h* ep)
{
    uct_ep_params_t params{};
    params.field_mask =
        UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    params.iface = iface;
    params.dev_addr = peer.device_addr();
    params.iface_addr = peer.iface_addr();
    const ucs_status_t status = uct_ep_create(&params, ep);
    if (status == UCS_OK) {
        endpoints_.push_back(*ep);
    }
    return status;
}

uct_ep_h UctSession::connect(const UctAddress& peer)
{
    uct_ep_h ep = nullptr;
    must(try_connect(peer, &ep));
    return ep;
}

void UctSession::disconnect(uct_ep_h ep)
{
    endpoints_.remove(ep);
    uct_ep_destroy(ep);
}

uct_ep_h UctSession::pair_up(const Wire& wire)
{
    uct_ep_h ep = connect(swap_addresses(wire));
    wire.meet();
    return ep;
}

void UctSession::progress_until(const std::function<bool()>& done) const
{
    spin_until([&] {
        uct_worker_progress(worker);
        return done();
    });
}

void UctSession::retry(const std::function<ucs_status_t()>& start) const
{
    ucs_status_t status = start();
    if (status == UCS_ERR_NO_RESOURCE) {
        progress_until([&] { return (status = start()) != UCS_ERR_NO_RESOURCE; });
    }
    must(status == UCS_INPROGRESS ? UCS_OK : status);
}

bool UctSession::sleep(std::chrono::milliseconds limit) const
{
    pollfd readable{-1, POLLIN, 0};
    must(uct_iface_event_fd_get(iface, &readable.fd));
    return uct_iface_event_arm(iface, UCT_EVENT_RECV | UCT_EVENT_SEND_COMP) == UCS_ERR_BUSY ||
           ::poll(&readable, 1, static_cast<int>(limit.count())) != 0;
}

void UctSession::sleep_until(const std::function<bool()>& done) const
{
    while (uct_worker_progress(worker) != 0 || !done()) {
        if (!done() && !sleep(std::chrono::seconds(30))) {
            throw std::runtime_error("slept through an event");
        }
    }
}

UctWindow::UctWindow(const UctSession& session, Backing backing, std::size_t size) : md_(session.md)
{
    if (backing == Backing::allocated) {
        must(uct_iface_mem_alloc(session.iface, size, UCT_MD_MEM_ACCESS_ALL, "test", &allocation_));
        bytes_ = {static_cast<std::byte*>(allocation_.address), size};
    } else {
        heap_.resize(size);
        bytes_ = all_of(heap_);
        must(uct_md_mem_reg(md_, bytes_.data, size, UCT_MD_MEM_ACCESS_ALL, &allocation_.memh));
    }
}

UctWindow::UctWindow(const UctSession& session, Bytes to_register)
    : md_(session.md), bytes_(to_register)
{
    must(uct_md_mem_reg(md_, bytes_.data, bytes_.size, UCT_MD_MEM_ACCESS_ALL, &allocation_.memh));
}

EmptyWindow::EmptyWindow(const UctSession& session, std::byte* base)
    : UctWindow(session.md, {base, 0})
{
    auto* md = reinterpret_cast<abi::Md*>(md_);
    must(md->ops->mem_reg(md, base, 0, {}, &allocation_.memh));
}

UctWindow::~UctWindow()
{
    if (allocation_.address != nullptr) {
        uct_iface_mem_free(&allocation_);
    } else if (allocation_.memh != nullptr) {
        uct_md_mem_dereg(md_, allocation_.memh);
    }
}

ucs_status_t UctWindow::invalidate()
{
    using Params = abi::DeregParams;
    CountedCompletion ending;
    const Params params{Params::has_memh | Params::has_flags | Params::has_comp, Params::invalidate,
                        std::exchange(allocation_.memh, nullptr), &ending};
    must(abi::uct_md_mem_dereg_v2(md_, &params));
    return ending.runs == 1 ? ending.status : UCS_INPROGRESS;
}

Offer UctWindow::offer(KeyKind kind) const
{
    uct_md_attr_t attributes{};
    must(uct_md_query(md_, &attributes));
    Offer offer{raw(address_of(bytes_.data)), Blob(attributes.rkey_packed_size)};
    using Params = abi::PackParams;
    const Params params{Params::has_flags, kind == KeyKind::revocable
                                               ? Params::invalidate_rma | Params::invalidate_amo
                                               : 0};
#if ZIPC_SINCE(16)
    must(abi::uct_md_mkey_pack_v2(md_, allocation_.memh, bytes_.data, bytes_.size, &params,
                                  offer.key.data()));
#else
    must(abi::uct_md_mkey_pack_v2(md_, allocation_.memh, &params, offer.key.data()));
#endif
    return offer;
}

UctRemote::UctRemote(const UctSession& session, uct_ep_h ep, const Offer& offer)
    : component(session.component), worker(session.worker), ep(ep), address(offer.address)
{
    must(uct_rkey_unpack(component, offer.key.data(), &key));
}

UctRemote::~UctRemote()
{
    uct_rkey_release(component, &key);
}

ucs_status_t UctRemote::start_put(Bytes local, std::int64_t offset, Layout layout,
                                  uct_completion_t* done) const
{
    if (layout == Layout::short_) {
        return uct_ep_put_short(ep, local.data, local.size, address + offset, key.rkey);
    }
    if (layout == Layout::bcopy) {
        return as_status(uct_ep_put_bcopy(ep, pack, &local, address + offset, key.rkey),
                         local.size);
    }
    const auto iov = as_iov(local, layout);
    return uct_ep_put_zcopy(ep, iov.data(), iov.size(), address + offset, key.rkey, done);
}

ucs_status_t UctRemote::start_get(Bytes local, std::int64_t offset, Layout layout,
                                  uct_completion_t* done) const
{
    if (layout == Layout::short_) {
        return uct_ep_get_short(ep, local.data, local.size, address + offset, key.rkey);
    }
    if (layout == Layout::bcopy) {
        return uct_ep_get_bcopy(ep, unpack, local.data, local.size, address + offset, key.rkey,
                                done);
    }
    const auto iov = as_iov(local, layout);
    return uct_ep_get_zcopy(ep, iov.data(), iov.size(), address + offset, key.rkey, done);
}

ucs_status_t UctRemote::flush() const
{
    ucs_status_t status = UCS_INPROGRESS;
    spin_until([&] {
        status = uct_ep_flush(ep, 0, nullptr);
        const bool has_ended = status != UCS_INPROGRESS && status != UCS_ERR_NO_RESOURCE;
        return has_ended || (uct_worker_progress(worker), false);
    });
    return status;
}

ucs_status_t UctRemote::put(Bytes local, std::int64_t offset, Layout layout) const
{
    const ucs_status_t status = start_put(local, offset, layout);
    return UCS_STATUS_IS_ERR(status) ? status : flush();
}

ucs_status_t UctRemote::get(Bytes local, std::int64_t offset, Layout layout) const
{
    ucs_status_t status = UCS_OK;
    spin_until([&] {
        status = start_get(local, offset, layout);
        return status != UCS_ERR_NO_RESOURCE || (uct_worker_progress(worker), false);
    });
    return UCS_STATUS_IS_ERR(status) ? status : flush();
}

bool UctRemote::holds_pattern(std::size_t size, std::uint64_t seed) const
{
    Blob local(size);
    return get(all_of(local)) == UCS_OK && holds(all_of(local), seed);
}

ucs_status_t UctRemote::pointer(std::int64_t offset, std::byte** local)
{
    return uct_rkey_ptr(component, &key, address + offset, reinterpret_cast<void**>(local));
}

ucs_status_t send_message(uct_ep_h ep, Bytes message, Layout layout, std::uint8_t id)
{
    std::uint64_t header = 0;
    const std::size_t header_size = std::min(message.size, sizeof(header));
    std::copy_n(message.data, header_size, reinterpret_cast<std::byte*>(&header));
    const Bytes payload = message.slice(header_size, message.size - header_size);
    if (layout == Layout::short_) {
        return uct_ep_am_short(ep, id, header, payload.data, payload.size);
    }
    if (layout == Layout::bcopy) {
        return as_status(uct_ep_am_bcopy(ep, id, pack, &message, 0), message.size);
    }
    if (layout == Layout::iov) {
        const auto iov = as_iov(message, Layout::iov);
        return uct_ep_am_short_iov(ep, id, iov.data(), iov.size());
    }
    const auto iov = as_iov(payload, Layout::iov);
    return uct_ep_am_zcopy(ep, id, &header, header_size, iov.data(), iov.size(), 0, nullptr);
}

}  // namespace zipc::test
