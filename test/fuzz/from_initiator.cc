#include "fuzz/initiator.h"
#include "fuzz/mock_owner.h"
#include "fuzz/targets.h"
#include "host/atomics.h"
#include "host/exports.h"
#include "host/user_mappings.h"
#include "peer/status.h"

#include <deque>

namespace zipc::fuzz {
namespace {

using host::Board;
using host::RequestRing;
using host::RingLayout;

constexpr unsigned polls_to_notice = 32;

template <typename Request>
Packet packet_for(const Request& request)
{
    return Packet::of(Request::topic, 0, request);
}

Packet any_request(const Subject& subject, host::LineName line, Input& input)
{
    const IfaceAddress address = subject.address();
    const Key& key = input.pick(subject.keys());
    switch (input.below(7)) {
    case 0:
        return packet_for(TableRequest{address.process});
    case 1:
        return packet_for(host::MemoryRequest{key.window.id, key.range.base});
    case 2:
        return packet_for(host::RingRequest{address.iface});
    case 3:
        return packet_for(host::LineRequest{address.iface, address.process, {}});
    case 4:
        return packet_for(host::Summons{line});
    case 5:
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
        return request.header.topic == Request::topic && request.body.size() == sizeof(Request) &&
               is_right(read_as<Request>(request.body));
    };
    const auto names_iface = [&](const auto& body) { return body.iface == address.iface; };
    const Key& allocation = subject.keys().front();
    return request.header.version == WireVersion::current &&
           (asks(TableRequest{}, [&](auto body) { return body.owner == address.process; }) ||
            asks(StatusRequest{}, [](auto) { return true; }) ||
            asks(host::RingRequest{}, names_iface) || asks(host::LineRequest{}, names_iface) ||
            asks(host::MemoryRequest{},
                 [&](auto body) {
                     return body.allocation == allocation.window.id &&
                            lies_in({body.inside, 0}, allocation.range);
                 }) ||
            asks(host::UserMappingRequest{},
                 [&](auto body) { return subject.shares(body.window); }));
}

// A line to the subject, with no Line to keep it honest.
class BareLine {
public:
    BareLine(const Subject& subject, ProcessId initiator) : subject_(subject), caller_(subject)
    {
        const Message reply =
            caller_.call(host::LineRequest{subject.address().iface, initiator, {}});
        name_ = read_as<host::LineRequest::Reply>(reply.body).name;
        memory_ = value_of(
            Mapping::of_file(reply.files[0], sizeof(host::LineLayout), Access::read_write));
        bell_ = value_of(Mapping::of_file(reply.files[1], sizeof(host::Bell), Access::read_write));
    }

    [[nodiscard]] host::LineLayout& layout() const { return memory_.as<host::LineLayout>(); }
    void ring() const { bell_.as<host::Bell>().door.press(name_.button()); }
    void summon() const { caller_.send(packet_for(host::Summons{name_})); }

    // The subject may drop the line afterwards.
    void damage_flags(Input& input) const
    {
        input.damage(bytes_between(layout().polled, layout().owner_closed), 1);
        input.damage(bytes_in(bell_.as<host::Bell>().door));
        ring();
        subject_.poll(polls_to_notice);
    }

private:
    const Subject& subject_;
    Caller caller_;
    host::LineName name_{};
    Mapping memory_;
    Mapping bell_;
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
                   subject.offers({request.slot, request.window}, access)
               ? std::optional(access)
               : std::nullopt;
}

// Gives the length before any damage. Local addresses stay in the mock or on the null page: the
// subject may write wherever the initiator says, and here the two are one process.
std::size_t forge_job(const Subject& subject, const MockOwner& initiator, Board& board,
                      Input& input)
{
    const Key& key = subject.keys()[input.below(subject.keys().size() - 1)];
    const Key buffer = initiator.key(MockOwner::Window::allocated);
    Board::Job job{1, key.window, {}, {}, buffer.range, 64 * KiB, 0, 2, Direction::put, {}};
    job.buffer = input.one_in(2) ? buffer.window : WindowName{};
    job.direction = input.one_in(2) ? Direction::get : Direction::put;
    job.piece_count = 1 + input.below(8);
    std::size_t length = 0;
    for (Board::Entry& entry : Span<Board::Entry>{board.entries.data(), job.piece_count}) {
        entry = {buffer.range.base + input.up_to(MockOwner::window_size / 2),
                 part_of(key.range, input)};
        length += entry.remote.length;
    }
    if (input.one_in(2)) {
        Board::Entry& entry = board.entries[input.below(job.piece_count)];
        entry.remote = input.damaged(entry.remote);
        entry.local = input.has_damaged() && input.one_in(4) ? Address{8} : entry.local;
    }
    board.job = input.damaged(job);
    if (input.one_in(4)) {
        input.damage(bytes_in(board.cursors.of_channel[input.below(2)].next_round));
    }
    return length;
}

}  // namespace

// Files go only to a request that names what they hold, and only bad framing ends a connection.
void fuzz_requests(Subject& subject, Input& input)
{
    const Caller caller(subject);
    const Packet full_stop = Packet::of(Topic::refusal, 0, "no topic that is served");
    host::LineName line{subject.address().iface, 0};
    do {
        Packet packet = any_request(subject, line, input);
        packet.damage(input);
        caller.send(packet);
        if (!packet.is_framed()) {
            require(!caller.receive(), "a malformed message ends the connection");
            return;
        }
        // Some requests get no reply, so one that does follows.
        Packet last = full_stop;
        last.header.sequence = packet.header.sequence + 1;
        caller.send(last);
        for (;;) {
            const std::optional<Message> reply = caller.receive();
            require(reply && reply->header.version == WireVersion::current, "a request is heard");
            if (reply->header.sequence == last.header.sequence) {
                break;
            }
            require(reply->header.sequence == packet.header.sequence, "a reply names its request");
            require(reply->header.status == UCS_OK ? deserves_files(subject, packet)
                                                   : reply->files.empty(),
                    "a wrong request gets no file");
            if (reply->header.status == UCS_OK && reply->header.topic == Topic::line) {
                line = read_as<host::LineRequest::Reply>(reply->body).name;
            }
        }
    } while (!input.empty());
}

// Messages arrive whole and in order up to the first malformed one, and none after it.
void fuzz_ring(Subject& subject, Input& input)
{
    const Caller caller(subject);
    const Message reply = caller.call(host::RingRequest{subject.address().iface});
    const Mapping memory =
        value_of(Mapping::of_file(reply.files[0], sizeof(RingLayout), Access::read_write));
    const Mapping door =
        value_of(Mapping::of_file(reply.files[1], sizeof(host::Doorbell), Access::read_write));
    auto& ring = memory.as<RingLayout>();
    const auto announce = [&] {
        door.as<host::Doorbell>().press(read_as<host::RingRequest::Reply>(reply.body).button);
    };

    std::deque<std::pair<std::size_t, std::byte>> due;  // The length, and the byte at both ends.
    subject.session().on_message = [&due](Bytes message) {
        require(!due.empty() && due.front().first == message.size, "only sound messages arrive");
        const std::byte mark = due.front().second;
        require(message.size == 0 || (*message.begin() == mark && message.end()[-1] == mark),
                "a message is read where it was written");
        due.pop_front();
    };
    host::RingWriter writer(ring);
    const auto send = [&](RingLayout::Header header) {
        subject.await([&] { return writer.has_room_for_long(); }, "a ring is drained");
        const auto mark = static_cast<std::byte>(writer.messages_sent() | 0x80U);
        std::byte* data =
            header.length <= RingLayout::max_short ? writer.short_space() : writer.long_space();
        data[0] = data[std::max<std::size_t>(header.length, 1) - 1] = mark;
        due.emplace_back(header.length, mark);
        writer.publish(static_cast<uct::AmId>(header.id), header.length);
        announce();
    };
    for (bool is_sound = true; is_sound && !input.empty();) {
        const std::uint32_t position = writer.messages_sent();
        const RingLayout::Header header = input.damaged(RingLayout::Header{
            position + 1, static_cast<std::uint16_t>(input.up_to(RingLayout::max_long)),
            static_cast<std::uint16_t>(input.below(UCT_AM_ID_MAX))});
        is_sound = header.number == position + 1 && header.length <= RingLayout::max_long &&
                   header.id < UCT_AM_ID_MAX;
        if (is_sound) {
            for (std::size_t copies = input.one_in(8) ? 40 : 1; copies != 0; --copies) {
                send(header);
            }
        } else {
            subject.await([&] { return due.empty(); }, "sound messages arrive");
            ring.slot_at({position, 0}).header = header;
            ring.slot_at({position + 1, 0}).header = RingLayout::Header{position + 2, 0, 0};
            announce();
        }
    }
    subject.await([&] { return due.empty(); }, "sound messages arrive");
    subject.poll(polls_to_notice);
    input.damage(bytes_between(ring.polled, ring.receiver_closed), 1);
    input.damage(bytes_in(door.as<host::Doorbell>()));
    subject.poll(polls_to_notice);
    static_cast<void>(uct_iface_event_arm(subject.session().iface, UCT_EVENT_RECV));
}

// A request is carried out if and only if it is sound and a live window covers it.
void fuzz_line(Subject& subject, Input& input)
{
    const BareLine line(subject, subject.address().process);
    auto& slots = line.layout().requests.slots;
    std::uint32_t position = 0;
    do {
        const std::uint32_t first = position;
        std::vector<std::optional<Range>> allowed(1 + input.below(4));
        for (std::optional<Range>& access : allowed) {
            RequestRing::Slot& slot = slots[position++ % slots.size()];
            access = forge_request(subject, slot, input);
            slot.state = RequestRing::State{position, UCS_INPROGRESS};
        }
        input.one_in(4) ? line.summon() : line.ring();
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
    line.damage_flags(input);
}

// The subject copies only within the job's window, and gives up its seat.
void fuzz_board(Subject& subject, Input& input)
{
    const MockOwner initiator(subject, {});
    // Now, for the subject has little patience while it is in progress.
    subject.session().disconnect(subject.session().connect(initiator.address()));
    const BareLine line(subject, initiator.id());
    Board& board = line.layout().board;
    const std::size_t length = forge_job(subject, initiator, board, input);
    board.seat = Board::Seat::offered;
    subject.await([&] { return line.ring(), board.seat == Board::Seat::empty; },
                  "the owner leaves its seat");
    require(input.has_damaged() || (board.copied == length && !board.spoiled),
            "a sound job is done");
    const std::size_t count = std::min<std::size_t>(board.job.piece_count, board.entries.size());
    for (const Board::Entry& entry : Span<Board::Entry>{board.entries.data(), count}) {
        if (board.job.direction == Direction::put &&
            subject.offers(board.job.window, entry.remote)) {
            Subject::wipe(entry.remote);
        }
    }
    require(initiator.guards_are_intact(), "the initiator's other bytes stay");
    line.damage_flags(input);
}

}  // namespace zipc::fuzz
