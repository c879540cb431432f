#include "fuzz/initiator.h"
#include "fuzz/mock_owner.h"
#include "fuzz/targets.h"
#include "host/am/am_sender.h"
#include "host/common/atomics.h"
#include "host/mem/exports.h"
#include "host/mem/user_mappings.h"
#include "peer/status.h"

#include <deque>

namespace zipc::fuzz {
namespace {

using host::ConnectionLayout;
using host::MessageRing;
using host::RequestRing;
using host::SharedCopyJob;

constexpr unsigned polls_to_notice = 32;

template <typename Request>
Packet packet_for(const Request& request)
{
    return Packet::of(Request::opcode, request);
}

host::ConnectRequest connect_request(const Subject& subject, ProcessId initiator)
{
    return {subject.address().iface,
            {{WireVersion::current, initiator}, {}},
            ConnectionLayout::min_ring_window};
}

// A connection is asked for in the name of a process that is not there, so that it is removed.
Packet any_request(const Subject& subject, Input& input)
{
    const Key& key = input.pick(subject.keys());
    switch (input.below(5)) {
    case 0:
        return packet_for(TableRequest{subject.address().process});
    case 1:
        return packet_for(host::MemoryRequest{key.window.id, key.range.base});
    case 2:
        return packet_for(connect_request(subject, ProcessId{1}));
    case 3:
        return packet_for(host::UserMappingInquiry{key.window});
    default:
        return packet_for(host::UserMappingRequest{key.window});
    }
}

bool deserves_files(const Subject& subject, const Packet& request)
{
    const IfaceAddress address = subject.address();
    const auto asks = [&request](auto kind, const auto& is_right) {
        using Request = decltype(kind);
        return request.header.opcode == Request::opcode && request.body.size() == sizeof(Request) &&
               is_right(read_as<Request>(request.body));
    };
    const auto names_iface = [&](const auto& body) { return body.iface == address.iface; };
    const Key& allocation = subject.keys().front();
    return request.header.version == WireVersion::current &&
           (asks(TableRequest{}, [&](auto body) { return body.owner == address.process; }) ||
            asks(StatusRequest{}, [](auto) { return true; }) ||
            asks(host::ConnectRequest{}, names_iface) ||
            asks(host::MemoryRequest{},
                 [&](auto body) {
                     return body.allocation == allocation.window.id &&
                            lies_in({body.inside, 0}, allocation.range);
                 }) ||
            asks(host::UserMappingRequest{},
                 [&](auto body) { return subject.shares(body.window); }));
}

// A connection to the subject, with no Connection to keep it honest.
class BareConnection {
public:
    BareConnection(const Subject& subject, ProcessId initiator) : subject_(subject)
    {
        const Message reply = Caller(subject).call(connect_request(subject, initiator));
        doorbell_ = read_as<host::ConnectRequest::Reply>(reply.body).doorbell;
        memory_ = value_of(Mapping::of_sparse_file(
            reply.files[0], 0, ConnectionLayout::size_for(ConnectionLayout::min_ring_window)));
        header_ = value_of(Mapping::of_sparse_file(reply.files[1], 0, sizeof(host::WorkerHeader)));
        layout().control.has_rma = true;
    }
    BareConnection(const BareConnection&) = delete;
    BareConnection& operator=(const BareConnection&) = delete;
    ~BareConnection() { layout().control.initiator_closed = true; }

    [[nodiscard]] ConnectionLayout& layout() const { return memory_.as<ConnectionLayout>(); }
    [[nodiscard]] Bytes bulk_area() const { return ConnectionLayout::bulk_area_of(memory_); }
    void ring() const { header().doorbell.ring(doorbell_); }

    void ask_for_service() const
    {
        const ProcessId target = subject_.address().process;
        layout().control.service_is_requested = true;
        header().service_doorbell.ring(doorbell_);
        mock_wakeup_sender().wake(subject_.socket_of(target).for_waking(target, IfaceId::none),
                                  Wakeup::work);
    }

    // The subject may drop the connection afterwards.
    void damage_flags(Input& input) const
    {
        host::ConnectionControl& control = layout().control;
        input.damage(bytes_between(control.messages_are_polled, control.executor_closed), 1);
        input.damage(bytes_in(header().doorbell));
        input.damage(bytes_in(header().sleep));
        input.damage(bytes_in(header().arrivals[input.below(header().arrivals.size())]));
        header().has_arrivals = true;
        ring();
        subject_.poll(polls_to_notice);
    }

private:
    [[nodiscard]] host::WorkerHeader& header() const { return header_.as<host::WorkerHeader>(); }

    const Subject& subject_;
    host::Doorbell::Index doorbell_{};
    Mapping memory_;
    Mapping header_;
};

// Gives what the request may touch, or nothing if it must be refused.
std::optional<Range> forge_request(const Subject& subject, RequestRing::Slot& slot, Input& input)
{
    const Key& key = input.pick(subject.keys());
    const Range part = part_of(key.range, input);
    const auto width = static_cast<std::uint32_t>(8 >> input.below(2));
    RequestRing::Request request{key.window.id, part.base, key.window.slot, 0, 0};
    request.code = input.below(3);
    const auto is_atomic = [&request] { return request.code == raw(RequestRing::Verb::atomic); };
    request.length = is_atomic() ? width : part.length;
    const std::uint64_t place_in_bulk = input.up_to(RequestRing::bulk_size - part.length);
    const auto operation = static_cast<std::uint32_t>(input.below(UCT_ATOMIC_OP_LAST));

    // The place of long data shares its bytes with an atomic's operand.
    const auto argument = input.damaged(host::Atomic{place_in_bulk, 0, operation, width});
    slot.request = request = input.damaged(request);
    std::memcpy(slot.bytes.data(), &argument, sizeof(argument));

    const Range access{request.address, request.length};
    const bool is_sound =
        is_atomic() ? argument.operation < UCT_ATOMIC_OP_LAST && argument.width == access.length &&
                          (access.length == 4 || access.length == 8) &&
                          raw(access.base) % access.length == 0
                    : request.code < raw(RequestRing::Verb::atomic) &&
                          access.length <= RequestRing::max_length &&
                          (access.length <= RequestRing::max_inline ||
                           (argument.value & UINT32_MAX) + access.length <= RequestRing::bulk_size);
    return is_sound && !request.has_connection() &&
                   subject.serves({request.slot, request.window}, access)
               ? std::optional(access)
               : std::nullopt;
}

// Gives the length before any damage. Local addresses stay in the mock or on the null page: the
// subject may write wherever the initiator says, and here the two are one process.
std::size_t forge_job(const Subject& subject, const MockOwner& initiator, SharedCopyJob& shared,
                      Input& input)
{
    const Key& key = subject.keys()[input.below(subject.keys().size() - 1)];
    const Key buffer = initiator.key(MockOwner::Window::allocated);
    SharedCopyJob::Description job{1, key.window,     {}, {}, buffer.range, 64 * KiB, 0,
                                   2, Direction::put, {}, 0};
    job.buffer = input.one_in(2) ? buffer.window : WindowName{};
    job.direction = input.one_in(2) ? Direction::get : Direction::put;
    job.is_swap = input.one_in(4) ? 1 : 0;
    job.piece_count = 1 + input.below(8);
    std::size_t length = 0;
    for (SharedCopyJob::Entry& entry :
         Span<SharedCopyJob::Entry>{shared.entries.data(), job.piece_count}) {
        entry = {buffer.range.base + input.up_to(MockOwner::window_size / 2),
                 part_of(key.range, input)};
        length += entry.remote.length;
    }
    if (input.one_in(2)) {
        SharedCopyJob::Entry& entry = shared.entries[input.below(job.piece_count)];
        entry.remote = input.damaged(entry.remote);
        entry.local = input.has_damaged() && input.one_in(4) ? Address{8} : entry.local;
    }
    shared.description = input.damaged(job);
    if (input.one_in(4)) {
        input.damage(bytes_in(shared.cursors.of_channel[input.below(2)].next_round));
    }
    return length;
}

}  // namespace

// Files go only to a request that names what they hold, and a malformed message gets no reply.
void fuzz_requests(Subject& subject, Input& input)
{
    do {
        const Caller caller(subject);
        Packet packet = any_request(subject, input);
        packet.damage(input);
        caller.send(packet);
        if (const std::optional<Message> reply = caller.receive()) {
            require(packet.is_framed() && reply->header.version == WireVersion::current,
                    "only a whole message gets a reply");
            require(reply->header.status == UCS_OK ? deserves_files(subject, packet)
                                                   : reply->files.empty(),
                    "a wrong request gets no file");
        }
    } while (!input.empty());
}

// Messages arrive whole and in order up to the first malformed one, and none after it.
void fuzz_ring(Subject& subject, Input& input)
{
    const BareConnection connection(subject, subject.address().process);
    MessageRing& ring = connection.layout().messages;
    std::deque<std::pair<std::size_t, std::byte>> due;  // The length, and the byte at both ends.
    subject.session().on_message = [&due](Bytes message) {
        require(!due.empty() && due.front().first == message.size, "only sound messages arrive");
        const std::byte mark = due.front().second;
        require(message.size == 0 || (*message.begin() == mark && message.end()[-1] == mark),
                "a message is read where it was written");
        due.pop_front();
    };
    host::RingBudget budget;
    host::AmSender sender(ring, connection.bulk_area(), budget);
    const auto send = [&](std::size_t length, std::uint8_t id) {
        subject.await([&] { return sender.has_room_for_long(); }, "a ring is drained");
        const auto mark = static_cast<std::byte>(raw(sender.position()) | 0x80U);
        std::byte* data =
            length <= MessageRing::max_short ? sender.short_space() : sender.long_space();
        data[0] = data[std::max<std::size_t>(length, 1) - 1] = mark;
        due.emplace_back(length, mark);
        sender.publish(static_cast<uct::AmId>(id), length);
        connection.ring();
    };
    for (bool is_sound = true; is_sound && !input.empty();) {
        const auto length =
            input.damaged(static_cast<std::uint16_t>(input.up_to(MessageRing::max_long)));
        const auto id = input.damaged(static_cast<std::uint8_t>(input.below(UCT_AM_ID_MAX)));
        const std::uint32_t start = input.damaged(std::uint32_t{0});
        is_sound = length <= MessageRing::max_long && id < UCT_AM_ID_MAX &&
                   (length <= MessageRing::max_short ||
                    start % MessageRing::bulk_lap + length <= connection.bulk_area().size);
        if (is_sound) {
            for (std::size_t copies = input.one_in(8) ? 40 : 1; copies != 0; --copies) {
                send(length, id);
            }
        } else {
            subject.await([&] { return due.empty(); }, "sound messages arrive");
            const std::uint64_t position = raw(sender.position());
            std::memcpy(ring.slot_at(position).bytes.data(), &start, sizeof(start));
            ring.slot_at(position).header = MessageRing::Header(position, length, id, false);
            ring.slot_at(position + 1).header = MessageRing::Header(position + 1, 0, 0, false);
            connection.ring();
            subject.await([&] { return connection.layout().control.receiver_closed.load(); },
                          "a malformed message ends its connection's messages");
        }
    }
    subject.await([&] { return due.empty(); }, "sound messages arrive");
    connection.damage_flags(input);
    static_cast<void>(uct_iface_event_arm(subject.session().iface, UCT_EVENT_RECV));
}

// A request is carried out if and only if it is sound and a live window covers it.
void fuzz_request_ring(Subject& subject, Input& input)
{
    const BareConnection connection(subject, subject.address().process);
    auto& slots = connection.layout().requests.slots;
    std::uint32_t position = 0;
    do {
        const std::uint32_t first = position;
        std::vector<std::optional<Range>> allowed(1 + input.below(4));
        for (std::optional<Range>& access : allowed) {
            RequestRing::Slot& slot = slots[position++ % slots.size()];
            access = forge_request(subject, slot, input);
            slot.state = RequestRing::State{position, UCS_INPROGRESS};
        }
        input.one_in(4) ? connection.ask_for_service() : connection.ring();
        const auto status_at = [&](std::size_t at) {
            return slots[at % slots.size()].state.load().status;
        };
        subject.await([&] { return status_at(position - 1) != UCS_INPROGRESS; },
                      "every request is answered");
        for (std::size_t index = 0; index < allowed.size(); ++index) {
            require((status_at(first + index) == UCS_OK) == allowed[index].has_value(),
                    "only a sound request within a live window is carried out");
            if (allowed[index]) {
                Subject::wipe(*allowed[index]);
            }
        }
    } while (input.one_in(2));
    connection.damage_flags(input);
}

// The subject copies only within the job's window, and ends its share.
void fuzz_shared_copy(Subject& subject, Input& input)
{
    const MockOwner initiator(subject, {});
    // Now, for the subject has little patience while it is in progress.
    subject.session().disconnect(subject.session().connect(initiator.address()));
    const BareConnection connection(subject, initiator.id());
    SharedCopyJob& shared = connection.layout().shared_copy;
    const std::size_t length = forge_job(subject, initiator, shared, input);
    shared.offer.offer();
    subject.await([&] { return connection.ring(), !shared.offer.is_offered(); },
                  "the owner ends its share");
    require(input.has_damaged() || (shared.copied == length && !shared.has_failed),
            "a sound job is done");
    const std::size_t count =
        std::min<std::size_t>(shared.description.piece_count, shared.entries.size());
    for (const SharedCopyJob::Entry& entry :
         Span<SharedCopyJob::Entry>{shared.entries.data(), count}) {
        if (shared.description.direction == Direction::put &&
            subject.serves(shared.description.window, entry.remote)) {
            Subject::wipe(entry.remote);
        }
    }
    require(initiator.guards_are_intact(), "the initiator's other bytes stay");
    connection.damage_flags(input);
}

}  // namespace zipc::fuzz
