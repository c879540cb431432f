#include "host/shm/connection.h"

#include "base/limits.h"

namespace zipc::host {
namespace {

Initiator as_initiator(const LocalProcess& process) noexcept
{
    return {process.address(IfaceId::none), process.identity_page()};
}

}  // namespace

Result<Connection> Connection::open(LocalProcess& process, const IfaceAddress& target)
{
    auto peer = process.peer(target);
    if (!peer) {
        return peer.error();
    }
    if (auto claimed = claim_block(process, *peer, target)) {
        ZIPC_DEBUG("connected to pid %d by a block of its segment", (*peer)->rpc().pid());
        return std::move(*claimed);
    }
    const ConnectRequest request{target.iface, as_initiator(process), ring_window_within_limits()};
    const auto answer = (*peer)->rpc().call(request, process.timeout());
    if (!answer) {
        return answer.error();
    }
    const std::size_t window = std::clamp(answer->reply.ring_window,
                                          ConnectionLayout::min_ring_window, request.ring_window);
    auto memory = Mapping::of_sparse_file(answer->files[0], 0, ConnectionLayout::size_for(window));
    auto worker = Mapping::of_sparse_file(answer->files[1], 0, sizeof(WorkerHeader));
    if (!memory || !worker) {
        return memory ? worker.error() : memory.error();
    }
    ZIPC_DEBUG("connected to pid %d through its socket", (*peer)->rpc().pid());
    return Connection(process, std::move(*peer), target.iface, std::move(*memory),
                      std::move(*worker), answer->reply.doorbell);
}

// Whatever goes wrong here, the request to the service thread either works or names the cause.
std::optional<Connection> Connection::claim_block(LocalProcess& process, std::shared_ptr<Peer> peer,
                                                  const IfaceAddress& target)
{
    if (has_address_space_limit()) {
        return std::nullopt;
    }
    const Descriptor segment =
        open_peer_memfd(target.pid, target.segment_file,
                        process.label("worker", target.process, raw(target.iface)));
    if (!segment.valid()) {
        return std::nullopt;
    }
    auto worker = Mapping::of_sparse_file(segment, 0, sizeof(WorkerHeader));
    if (!worker) {
        return std::nullopt;
    }
    auto& header = worker->as<WorkerHeader>();
    if (header.process != target.process || header.iface != target.iface) {
        return std::nullopt;
    }
    const BlockNumber block{header.blocks_taken++ % WorkerHeader::max_blocks + 1};
    auto memory =
        Mapping::of_sparse_file(segment, WorkerHeader::offset_of(block),
                                ConnectionLayout::size_for(ConnectionLayout::max_ring_window));
    if (!memory || memory->as<ConnectionLayout>().control.is_claimed.exchange(true)) {
        return std::nullopt;
    }
    Connection connection(process, std::move(peer), target.iface, std::move(*memory),
                          std::move(*worker), WorkerHeader::doorbell_of(block));
    connection.control().initiator = as_initiator(process);
    connection.control().is_ready = true;
    // A closing interface sets the flag before it takes its last arrivals.
    if (!connection.list_as_arrival(block) || connection.worker().is_closed) {
        return std::nullopt;
    }
    return connection;
}

bool Connection::list_as_arrival(BlockNumber block) const noexcept
{
    auto& arrivals = worker().arrivals;
    for (std::size_t step = 0; step < arrivals.size(); ++step) {
        BlockNumber free = BlockNumber::none;
        if (arrivals[(raw(block) + step) % arrivals.size()].compare_exchange_strong(free, block)) {
            worker().has_arrivals = true;
            return true;
        }
    }
    return false;
}

Connection::~Connection()
{
    if (peer_) {
        control().initiator_closed = true;
    }
}

void Connection::ring_and_wake() const noexcept
{
    worker().doorbell.ring(doorbell_);
    // The wakeup comes first: a sender that died in between must not leave the others silent.
    if (std::uint64_t sleep = worker().sleep; sleep != 0) {
        process_.wake(peer_->id(), iface_);
        worker().sleep.compare_exchange_strong(sleep, 0);
    }
}

// The first request always comes this way, since only a request gets them polled.
void Connection::ring_for_request() const noexcept
{
    if (!control().has_rma) {
        control().has_rma = true;
    }
    worker().doorbell.ring(doorbell_);
}

void Connection::make_sure_of_service(Counters& counters) const noexcept
{
    const auto now = Clock::now();
    const auto expected_until = worker().expected_back_until.load(std::memory_order_relaxed);
    const bool is_expected_back =
        expected_until > now && expected_until <= now + tuning::time_slice;
    if (target_is_polling(now) || is_expected_back ||
        control().service_is_requested.exchange(true)) {
        return;
    }
    worker().service_doorbell.ring(doorbell_);
    process_.wake(peer_->id(), IfaceId::none);
    counters.add(Counter::service_wakeups);
}

}  // namespace zipc::host
