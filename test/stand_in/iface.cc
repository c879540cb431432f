// The interface and the endpoints of every model.

#include "host/common/atomics.h"
#include "stand_in/transport.h"
#include "uct/io_vector.h"

#include <sys/file.h>
#include <sys/socket.h>
#include <ucs/async/async_fwd.h>

#include <deque>
#include <mutex>

namespace zipc::stand_in {
namespace {

constexpr std::size_t max_buffered = 8 * KiB;

struct [[gnu::packed]] Location {
    pid_t process;
    std::uint32_t number;

    [[nodiscard]] sockaddr_un socket() const
    {
        sockaddr_un address{AF_UNIX, {}};
        std::snprintf(&address.sun_path[1], sizeof(address.sun_path) - 1, "stand-in-%d-%u", process,
                      number);
        return address;
    }
};

struct Packet {
    std::uint64_t id;
    std::array<std::byte, max_buffered> bytes;
};

// The start of what a uct_worker_h points to.
struct Worker : uct_worker_t {
    ucs_async_context_t* async;
};

struct Iface : abi::BaseIface {
    explicit Iface(const Model& own) : abi::BaseIface{}, model(own) {}

    static inline std::atomic<std::uint32_t> made{0};

    const Model& model;
    const Location location{::getpid(), ++made};
    const Descriptor socket{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    std::deque<uct_completion_t*> finished;

    std::mutex mutex;  // Guards the packets that wait for progress, with their lengths.
    std::deque<std::pair<Packet, std::size_t>> received;
};

struct Endpoint : abi::BaseEp {
    void connect(const void* address)
    {
        peer = *static_cast<const Location*>(address);
        const std::string directory = "/proc/" + std::to_string(peer.process);
        atomics_lock = Descriptor(::open(directory.c_str(), O_RDONLY | O_CLOEXEC));
    }

    Location peer{};
    Descriptor atomics_lock;
};

Iface& self(uct_iface_h handle)
{
    return *static_cast<Iface*>(handle);
}

Endpoint& self(uct_ep_h handle)
{
    return *static_cast<Endpoint*>(handle);
}

Bytes bytes_at(const void* data, std::size_t size)
{
    return {static_cast<std::byte*>(const_cast<void*>(data)), size};
}

// Atomic with respect to each other, but as on a NIC, not to the processor's.
ucs_status_t apply(uct_ep_h ep, const host::Atomic& atomic, std::uint64_t remote, void* result)
{
    std::uint64_t word = 0;
    const Bytes bytes = bytes_at(&word, atomic.width);
    TEMP_FAILURE_RETRY(::flock(self(ep).atomics_lock.get(), LOCK_EX));
    ucs_status_t status = copy(Direction::get, self(ep).peer.process, bytes, remote);
    const std::uint64_t old = word;
    atomic.apply(bytes.data, static_cast<std::byte*>(result));
    if (status == UCS_OK && word != old) {
        status = copy(Direction::put, self(ep).peer.process, bytes, remote);
    }
    ::flock(self(ep).atomics_lock.get(), LOCK_UN);
    return status;
}

template <Direction direction>
ucs_status_t zero_copy(uct_ep_h ep, const uct_iov_t* iov, std::size_t count, std::uint64_t remote,
                       uct_rkey_t /*rkey*/, uct_completion_t* done)
{
    const ucs_status_t status =
        uct::IoVector(iov, count).for_each_piece([&](Bytes piece, std::size_t offset, uct_mem_h) {
            return copy(direction, self(ep).peer.process, piece, remote + offset);
        });
    if (status != UCS_OK || done == nullptr) {
        return status;
    }
    self(ep->iface).finished.push_back(done);
    return UCS_INPROGRESS;
}

ssize_t send_packet(uct_ep_h ep, std::uint8_t id, uct_pack_callback_t pack, void* argument,
                    unsigned /*flags*/)
{
    Packet packet{id, {}};
    const std::size_t length = pack(packet.bytes.data(), argument);
    const sockaddr_un to = self(ep).peer.socket();
    ::sendto(self(ep->iface).socket.get(), &packet, sizeof(packet.id) + length, MSG_NOSIGNAL,
             reinterpret_cast<const sockaddr*>(&to), sizeof(to));
    return static_cast<ssize_t>(length);
}

void deliver(const Iface& iface, Packet& packet, std::size_t length)
{
    const abi::AmHandler& handler = iface.am.at(packet.id);
    handler.callback(handler.argument, packet.bytes.data(), length, 0);
}

// On the async thread, where only the handlers that allow it may run.
void receive_packet(int socket, ucs_event_set_types_t /*events*/, void* argument)
{
    Iface& iface = *static_cast<Iface*>(argument);
    Packet packet{};
    const ssize_t size = ::recv(socket, &packet, sizeof(packet), MSG_DONTWAIT);
    if (size <= 0) {
        return;
    }
    if ((iface.am.at(packet.id).flags & UCT_CB_FLAG_ASYNC) != 0) {
        deliver(iface, packet, size - sizeof(packet.id));
    } else {
        const std::lock_guard lock(iface.mutex);
        iface.received.emplace_back(packet, size - sizeof(packet.id));
    }
}

unsigned progress(uct_iface_h handle)
{
    Iface& iface = self(handle);
    std::unique_lock lock(iface.mutex);
    auto received = std::exchange(iface.received, {});
    lock.unlock();
    for (auto& [packet, length] : received) {
        deliver(iface, packet, length);
    }
    const auto finished = std::exchange(iface.finished, {});
    for (uct_completion_t* done : finished) {
        uct::complete(*done, UCS_OK);
    }
    return received.size() + finished.size();
}

ucs_status_t query(uct_iface_h handle, uct_iface_attr_t* attributes)
{
    const Model& model = self(handle).model;
    abi::uct_base_iface_query(&self(handle), attributes);
    auto& cap = attributes->cap;
    cap.flags = model.flags;
    uct::fill_limits(cap.put, model.device_type == UCT_DEVICE_TYPE_SHM ? UINT32_MAX : 128,
                     max_buffered, SIZE_MAX);
    uct::fill_limits(cap.get, 0, max_buffered, SIZE_MAX);
    uct::fill_limits(cap.am, 0, max_buffered, 0);
    if ((model.flags & (UCT_IFACE_FLAG_ATOMIC_CPU | UCT_IFACE_FLAG_ATOMIC_DEVICE)) != 0) {
        cap.atomic32.fop_flags = cap.atomic64.fop_flags = UCS_MASK(UCT_ATOMIC_OP_LAST);
        cap.atomic32.op_flags = cap.atomic64.op_flags = UCS_MASK(UCT_ATOMIC_OP_SWAP);
    }
    attributes->overhead = model.estimate.send_seconds;
    attributes->latency = {model.estimate.latency_seconds, 0};
    attributes->bandwidth = {model.estimate.bytes_per_second, 0};
    attributes->device_addr_len = 1;
    attributes->iface_addr_len = sizeof(Location);
    attributes->ep_addr_len =
        (model.flags & UCT_IFACE_FLAG_CONNECT_TO_EP) != 0 ? sizeof(Location) : 0;
#if ZIPC_SINCE(22)
    attributes->ctl_device = UCS_SYS_DEVICE_ID_UNKNOWN;
#endif
    return UCS_OK;
}

void bind_transfers(uct_iface_ops_t& ops)
{
    ops.ep_am_bcopy = send_packet;
    ops.ep_put_zcopy = zero_copy<Direction::put>;
    ops.ep_get_zcopy = zero_copy<Direction::get>;
    ops.ep_put_short = [](uct_ep_h ep, const void* data, unsigned size, std::uint64_t remote,
                          auto) {
        return copy(Direction::put, self(ep).peer.process, bytes_at(data, size), remote);
    };
    ops.ep_put_bcopy = [](uct_ep_h ep, auto pack, auto argument, std::uint64_t remote, auto) {
        std::array<std::byte, max_buffered> buffer{};
        const Bytes packed{buffer.data(), pack(buffer.data(), argument)};
        const ucs_status_t status = copy(Direction::put, self(ep).peer.process, packed, remote);
        return status == UCS_OK ? static_cast<ssize_t>(packed.size) : ssize_t{status};
    };
    ops.ep_get_bcopy = [](uct_ep_h ep, auto unpack, auto argument, std::size_t size,
                          std::uint64_t remote, auto...) {
        std::array<std::byte, max_buffered> buffer{};
        const auto status =
            copy(Direction::get, self(ep).peer.process, {buffer.data(), size}, remote);
        unpack(argument, buffer.data(), size);
        return status;
    };
    const auto post = [](uct_ep_h ep, unsigned operation, auto value, std::uint64_t remote, auto) {
        return apply(ep, {value, 0, operation, sizeof(value)}, remote, nullptr);
    };
    const auto fetch = [](uct_ep_h ep, unsigned operation, auto value, auto result,
                          std::uint64_t remote, auto...) {
        return apply(ep, {value, 0, operation, sizeof(value)}, remote, result);
    };
    const auto swap = [](uct_ep_h ep, auto expected, auto value, std::uint64_t remote, auto,
                         auto result, auto) {
        return apply(ep, {value, expected, UCT_ATOMIC_OP_CSWAP, sizeof(value)}, remote, result);
    };
    ops.ep_atomic32_post = post;
    ops.ep_atomic64_post = post;
    ops.ep_atomic32_fetch = fetch;
    ops.ep_atomic64_fetch = fetch;
    ops.ep_atomic_cswap32 = swap;
    ops.ep_atomic_cswap64 = swap;
}

constexpr auto succeed = [](auto...) { return UCS_OK; };
constexpr int all_levels = -1;

void bind_endpoints(uct_iface_ops_t& ops)
{
    ops.ep_create = [](const uct_ep_params_t* params, uct_ep_h* handle) {
        auto* endpoint = new Endpoint{};
        int levels = 1;
        if ((params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR) != 0) {
            endpoint->connect(params->iface_addr);
        }
        *handle = endpoint;
        return abi::uct_base_ep_t_init(endpoint, &abi::uct_base_ep_t_class, &levels,
                                       &self(params->iface));
    };
    ops.ep_destroy = [](uct_ep_h ep) {
        ucs_class_call_cleanup_chain(&abi::uct_base_ep_t_class, ep, all_levels);
        delete &self(ep);
    };
    ops.ep_get_address = [](uct_ep_h ep, uct_ep_addr_t* address) {
        *reinterpret_cast<Location*>(address) = self(ep->iface).location;
        return UCS_OK;
    };
    ops.ep_connect_to_ep = [](uct_ep_h ep, const uct_device_addr_t*, const uct_ep_addr_t* address) {
        self(ep).connect(address);
        return UCS_OK;
    };
    ops.ep_pending_add = [](auto...) { return UCS_ERR_BUSY; };
    ops.ep_pending_purge = [](auto...) {};
    ops.ep_flush = succeed;
    ops.ep_fence = succeed;
}

uct_iface_ops_t make_ops()
{
    uct_iface_ops_t ops{};
    bind_transfers(ops);
    bind_endpoints(ops);
    ops.iface_flush = succeed;
    ops.iface_fence = succeed;
    ops.iface_query = query;
    ops.iface_progress_enable = abi::uct_base_iface_progress_enable;
    ops.iface_progress_disable = abi::uct_base_iface_progress_disable;
    ops.iface_progress = progress;
    ops.iface_close = [](uct_iface_h handle) {
        ucs_async_remove_handler(self(handle).socket.get(), 1);
        abi::uct_base_iface_progress_disable(handle, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
        ucs_class_call_cleanup_chain(&abi::uct_base_iface_t_class, handle, all_levels);
        delete &self(handle);
    };
    ops.iface_get_device_address = [](uct_iface_h, uct_device_addr_t* address) {
        *reinterpret_cast<std::byte*>(address) = {};
        return UCS_OK;
    };
    ops.iface_get_address = [](uct_iface_h handle, uct_iface_addr_t* address) {
        *reinterpret_cast<Location*>(address) = self(handle).location;
        return UCS_OK;
    };
    ops.iface_is_reachable = [](auto...) { return 1; };
    return ops;
}

abi::InternalOps make_internal_ops()
{
    abi::InternalOps ops{};
    ops.iface_estimate_perf = [](uct_iface_h handle, abi::PerfAttr* attributes) {
        uct::fill_perf_attributes(*attributes, self(handle).model.estimate);
        return UCS_OK;
    };
    ops.iface_vfs_refresh = [](uct_iface_h) {};
    ops.ep_query = ops.ep_invalidate = abi::unsupported;
#if ZIPC_HAS_IFACE_QUERY_V2
    ops.iface_query_v2 = abi::uct_iface_base_query_v2;
#endif
#if ZIPC_SINCE(14)
    // zipc itself has no use for this slot, so its mirror has no type.
    void (*connect)() = reinterpret_cast<void (*)()>(
        +[](uct_ep_h ep, const uct_device_addr_t* device, const uct_ep_addr_t* address) {
            return ep->iface->ops.ep_connect_to_ep(ep, device, address);
        });
    ops.ep_connect_to_ep_v2 = reinterpret_cast<abi::UnusedSlot>(connect);
#endif
#if ZIPC_SINCE(15)
    ops.iface_is_reachable_v2 = [](auto...) { return 1; };
#endif
#if ZIPC_SINCE(16)
    ops.ep_is_connected = [](auto...) { return 1; };
#endif
    return ops;
}

}  // namespace

ucs_status_t copy(Direction direction, pid_t peer, Bytes local, std::uint64_t remote)
{
    const iovec here{local.data, local.size};
    const iovec there{reinterpret_cast<std::byte*>(remote), local.size};
    const auto move = direction == Direction::put ? ::process_vm_writev : ::process_vm_readv;
    return move(peer, &here, 1, &there, 1, 0) == static_cast<ssize_t>(local.size)
               ? UCS_OK
               : UCS_ERR_IO_ERROR;
}

ucs_status_t open_iface(const Model& model, abi::Md* md, uct_worker_h worker,
                        const uct_iface_params_t* params, const abi::IfaceConfig* config,
                        uct_iface_h* handle)
{
    static const uct_iface_ops_t ops = make_ops();
    static const abi::InternalOps internal_ops = make_internal_ops();
    auto iface = std::make_unique<Iface>(model);
    const sockaddr_un own = iface->location.socket();
    int levels = 1;
    if (::bind(iface->socket.get(), reinterpret_cast<const sockaddr*>(&own), sizeof(own)) != 0 ||
        abi::uct_base_iface_t_init(iface.get(), &abi::uct_base_iface_t_class, &levels, &ops,
                                   &internal_ops, md, worker, params, config, nullptr,
                                   model.name) != UCS_OK ||
        ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, iface->socket.get(),
                                    UCS_EVENT_SET_EVREAD, receive_packet, iface.get(),
                                    static_cast<Worker*>(worker)->async) != UCS_OK) {
        return UCS_ERR_IO_ERROR;
    }
    *handle = iface.release();
    return UCS_OK;
}

}  // namespace zipc::stand_in
