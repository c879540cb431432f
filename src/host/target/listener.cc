#include "host/target/listener.h"

#include "base/limits.h"

namespace zipc::host {

Result<std::shared_ptr<Listener>> Listener::make(LocalProcess& process)
{
    const bool has_blocks = max_file_size() >= WorkerHeader::size_with_blocks &&
                            ring_window_within_limits() == ConnectionLayout::max_ring_window;
    const IfaceId iface = process.new_iface_id();
    auto segment =
        make_shared_file(process.label("worker", process.id(), raw(iface)).c_str(),
                         has_blocks ? WorkerHeader::size_with_blocks : sizeof(WorkerHeader));
    if (!segment) {
        return segment.error();
    }
    auto header = Mapping::of_sparse_file(*segment, 0, sizeof(WorkerHeader));
    auto alarm = Alarm::make();
    if (!header || !alarm) {
        return header ? alarm.error() : header.error();
    }
    auto listener = std::make_shared<Listener>(process, iface, std::move(*segment),
                                               std::move(*header), std::move(*alarm));
    listener->address_.segment_file = has_blocks ? number_of(listener->segment_) : FileNumber::none;
    return listener;
}

Listener::Listener(LocalProcess& process, IfaceId iface, Descriptor segment, Mapping header,
                   Alarm alarm)
    : process_(process),
      address_(process.address(iface)),
      header_(std::move(header)),
      segment_(std::move(segment)),
      alarm_(std::move(alarm))
{
    this->header().process = address_.process;
    this->header().iface = iface;
}

// An initiator lists its block before it rings, so the arrivals are taken after each bit is
// cleared.
void Listener::answer(Doorbell& doorbell, Connections& rung)
{
    const std::lock_guard lock(mutex_);
    doorbell.answer([&](Doorbell::Index index) {
        if (unlikely(header().has_arrivals)) {
            accept_arrivals();
        }
        for (auto [entry, end] = connections_.equal_range(index); entry != end; ++entry) {
            rung.push_back(entry->second);
        }
    });
}

Listener::Connections Listener::all_connections()
{
    const std::lock_guard lock(mutex_);
    accept_arrivals();
    accept_unlisted();
    Connections all;
    all.reserve(connections_.size());
    for (const auto& [index, connection] : connections_) {
        all.push_back(connection);
    }
    return all;
}

void Listener::close()
{
    const std::lock_guard lock(mutex_);
    header().is_closed = true;
    guarded([this] { accept_arrivals(); });
    for (const auto& [index, connection] : connections_) {
        connection->stop_receiving();
    }
    segment_ = {};
    alarm_.reset();
}

void Listener::accept_arrivals()
{
    if (!segment_.valid()) {
        return;
    }
    if (header().has_arrivals) {
        header().has_arrivals = false;
    }
    for (std::atomic<BlockNumber>& arrival : header().arrivals) {
        if (const BlockNumber block = arrival; block != BlockNumber::none && accept_block(block)) {
            arrival = BlockNumber::none;
        }
    }
}

// The list of arrivals may have been full, or overwritten by another peer. The file itself shows
// which new blocks are in use, since the others are holes.
void Listener::accept_unlisted()
{
    while (segment_.valid()) {
        const off_t found = ::lseek(segment_.get(), next_unseen_offset_, SEEK_DATA);
        if (found < 0) {
            return;
        }
        const BlockNumber block{static_cast<std::uint32_t>(found / WorkerHeader::block_stride)};
        const auto start = static_cast<off_t>(WorkerHeader::offset_of(block));
        // Reading the flag is cheaper than mapping the block again.
        constexpr off_t flag_offset = offsetof(ConnectionLayout, control.is_accepted);
        std::uint8_t flag = 0;
        const bool is_accepted =
            ::pread(segment_.get(), &flag, 1, start + flag_offset) == 1 && flag != 0;
        if (!is_accepted && !accept_block(block)) {
            return;
        }
        next_unseen_offset_ = start + static_cast<off_t>(WorkerHeader::block_stride);
    }
}

// False if it is to be tried again at the next tick.
bool Listener::accept_block(BlockNumber block)
{
    if (raw(block) > WorkerHeader::max_blocks || address_.segment_file == FileNumber::none) {
        return true;
    }
    auto memory =
        Mapping::of_sparse_file(segment_, WorkerHeader::offset_of(block),
                                ConnectionLayout::size_for(ConnectionLayout::max_ring_window));
    if (!memory) {
        process_.explain_fallback("a peer's messages have to wait: " + memory.error().text);
        return false;
    }
    ConnectionControl& control = memory->as<ConnectionLayout>().control;
    if (!control.is_ready || control.is_accepted) {
        return true;
    }
    const Initiator initiator = copy_from_peer(control.initiator);
    const pid_t pid = initiator.address.pid;
    const Doorbell::Index index = WorkerHeader::doorbell_of(block);
    // The entry comes first, since destroying a connection would tell its initiator that it is
    // over.
    const auto entry = connections_.emplace(index, nullptr);
    try {
        entry->second = std::make_shared<InboundConnection>(
            std::move(*memory), InboundConnection::Storage::block, initiator, pid, index);
    } catch (...) {
        connections_.erase(entry);
        throw;
    }
    control.is_accepted = true;
    ZIPC_DEBUG("pid %d has connected by block %llu", pid, raw(block));
    return true;
}

Outcome Listener::accept(const ConnectRequest& request, RpcServer::Call& call)
{
    const std::size_t window =
        std::clamp(round_up(request.ring_window, ConnectionLayout::min_ring_window),
                   ConnectionLayout::min_ring_window, ring_window_within_limits());
    const std::size_t size = ConnectionLayout::size_for(window);
    const auto file = make_shared_file("zipc-connection", size);
    auto memory = file ? Mapping::of_sparse_file(*file, 0, size) : file.error();
    if (!memory) {
        return memory.error();
    }
    const std::lock_guard lock(mutex_);
    if (!segment_.valid()) {
        return destroyed_worker();
    }
    const Doorbell::Index index{files_made_++ % Doorbell::size};
    const auto entry = connections_.emplace(
        index,
        std::make_shared<InboundConnection>(std::move(*memory), InboundConnection::Storage::file,
                                            request.initiator, call.pid(), index));
    Outcome answered = call.answer(ConnectRequest::Reply{window, index}, {&*file, &segment_});
    if (!answered) {
        connections_.erase(entry);
    }
    return answered;
}

void Listener::wake_worker()
{
    const std::lock_guard lock(mutex_);
    if (alarm_) {
        alarm_->fire();
    }
}

void Listener::remove(const InboundConnection& connection)
{
    const std::lock_guard lock(mutex_);
    const auto [first, end] = connections_.equal_range(connection.doorbell());
    const auto entry = std::find_if(
        first, end, [&](const auto& each) { return each.second.get() == &connection; });
    if (entry != end) {
        connections_.erase(entry);
    }
}

bool Listener::has_ended()
{
    const std::lock_guard lock(mutex_);
    return !segment_.valid() && connections_.empty();
}

}  // namespace zipc::host
