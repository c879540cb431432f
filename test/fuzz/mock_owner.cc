#include "fuzz/mock_owner.h"

#include "host/exports.h"
#include "host/user_mappings.h"

#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

namespace zipc::fuzz {
namespace {

constexpr std::size_t mock_memory_size = MockOwner::window_size + 2 * Subject::guard_size;

ProcessId new_process_id()
{
    static std::uint64_t made = 0;
    return ProcessId{mix(1, ++made)};
}

SharedMemory mock_file(std::size_t size)
{
    return value_of(SharedMemory::make("mock", size));
}

bool is_ignored(const Packet& sent, const Packet& honest)
{
    return sent.is_framed() &&
           (sent.header.sequence != honest.header.sequence || sent.header.topic == Topic::notice ||
            sent.header.topic == Topic::refusal);
}

// The last of a ring's files is only ever sounded, so any file may stand in for it.
bool must_be_refused(const Packet& sent, const Packet& honest)
{
    const std::size_t mapped = std::min<std::size_t>(honest.files.size(), 2);
    return !sent.is_framed() || sent.header.version != WireVersion::current ||
           sent.header.status != UCS_OK || sent.body.size() != honest.body.size() ||
           sent.files.size() != honest.files.size() ||
           !std::equal(sent.files.begin(), sent.files.begin() + mapped, honest.files.begin());
}

}  // namespace

EventLoop& mock_loop()
{
    static Lifeline unseen;
    static const std::unique_ptr<EventLoop> loop = value_of(EventLoop::start(unseen));
    return *loop;
}

MockOwner::MockOwner(const Subject& subject, Options options)
    : options_(options),
      id_(new_process_id()),
      name_(subject.socket_of(id_)),
      landmark_(value_of(make_landmark(options.has_kernel_path ? id_ : ProcessId::none))),
      table_(mock_file(options.table_size)),
      memory_(mock_file(mock_memory_size)),
      ring_(mock_file(sizeof(host::RingLayout))),
      line_(mock_file(sizeof(host::LineLayout))),
      bell_(mock_file(sizeof(host::Bell))),
      alarm_(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)),
      listener_(value_of(name_.listen()))
{
    const WindowId allocation = key(Window::allocation).window.id;
    const std::array backings{allocation, WindowId{raw(Sharing::mappable)},
                              WindowId{raw(Sharing::unmappable)}, allocation};
    for (std::uint32_t index = 0; index < window_count; ++index) {
        const Key listed = key(Window{index});
        Slot& slot = table().slots[index];
        slot.id = listed.window.id;
        slot.base = listed.range.base;
        slot.length = listed.range.length;
        slot.backing = backings[index];
    }
    set_lifeline(true);
    listener_watch_ = value_of(mock_loop().watch(listener_, [this] { accept(); }));
}

MockOwner::~MockOwner()
{
    exit();
    name_.remove_file();
}

test::UctAddress MockOwner::address() const
{
    return {blob_of(DeviceAddress{}), blob_of(IfaceAddress{WireVersion::current, id_, IfaceId{1}})};
}

Key MockOwner::key(Window window) const
{
    const Address base = address_of(memory_.mapping.data());
    const auto index = static_cast<std::uint32_t>(window);
    return {MemoryKind::host,
            id_,
            {SlotIndex{index}, WindowId{index + 1}},
            window == Window::allocation ? Range{base, mock_memory_size}
                                         : Range{base + Subject::guard_size, window_size}};
}

bool MockOwner::guards_are_intact() const
{
    static const test::Blob zeros(Subject::guard_size);
    const std::byte* first = memory_.mapping.data();
    return std::memcmp(first, zeros.data(), zeros.size()) == 0 &&
           std::memcmp(first + mock_memory_size - zeros.size(), zeros.data(), zeros.size()) == 0;
}

void MockOwner::send_notice() const
{
    const auto paused = mock_loop().pause();
    for (const Connection& connection : connections_) {
        Packet{}.send(connection.socket);
    }
}

void MockOwner::exit()
{
    const auto paused = mock_loop().pause();
    set_lifeline(false);
    listener_watch_ = {};
    listener_ = {};
    connections_.clear();
}

// No real mutex, which its holder would follow into whatever a target has written there.
void MockOwner::set_lifeline(bool is_held) const
{
    std::memset(static_cast<void*>(&table().header.lifeline), is_held ? 1 : 0, sizeof(Lifeline));
}

void MockOwner::accept()
{
    Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const auto added = connections_.insert(connections_.end(), {std::move(socket), {}});
    added->watch = value_of(mock_loop().watch(added->socket, [this, added] { hear(added); }));
}

void MockOwner::hear(std::list<Connection>::iterator connection)
{
    const auto request = receive_message(connection->socket);
    const auto honest = request && *request ? honest_reply((*request)->header) : std::nullopt;
    if (!request || (honest && !reply(connection->socket, *honest))) {
        connections_.erase(connection);
    }
}

std::optional<Packet> MockOwner::honest_reply(const MessageHeader& request)
{
    const auto with = [&request](const auto& body, Attachments files) {
        return Packet::of(request.topic, request.sequence, body, std::move(files));
    };
    const Key allocation = key(Window::allocation);
    switch (request.topic) {
    case Topic::window_table:
        return with(TableRequest::Reply{address_of(landmark_.data())}, {&table_.file});
    case Topic::message_ring:
        return with(host::RingRequest::Reply{}, {&ring_.file, &bell_.file, &alarm_});
    case Topic::line:
        return with(host::LineRequest::Reply{}, {&line_.file, &bell_.file});
    case Topic::host_memory:
        return with(host::MemoryRequest::Reply{allocation.range, raw(allocation.window.slot)},
                    {&memory_.file});
    case Topic::user_mapping:
        return user_mapping_reply(request.sequence);
    default:
        return std::nullopt;
    }
}

Packet MockOwner::user_mapping_reply(std::uint32_t sequence)
{
    host::UserMappingRequest::Reply body{
        1, key(Window::user_mapped).range, {Subject::guard_size, 0, host::SharedPlace::in_a_file}};
    if (!options_.replies.one_in(2)) {
        return Packet::of(Topic::user_mapping, sequence, body, {&memory_.file});
    }
    if (segment_id_ < 0) {
        segment_id_ = ::shmget(IPC_PRIVATE, mock_memory_size, 0600);
        auto attached = Mapping::of_segment(segment_id_);
        ::shmctl(segment_id_, IPC_RMID, nullptr);
        segment_ = value_of(std::move(attached));
    }
    struct stat ipc_namespace {};
    ::stat("/proc/self/ns/ipc", &ipc_namespace);
    body.file_count = 0;
    body.place = {Subject::guard_size, ipc_namespace.st_ino, segment_id_};
    return Packet::of(Topic::user_mapping, sequence, body);
}

// Any other id could be a segment of some other program.
void MockOwner::keep_to_own_segment(Packet& reply) const
{
    using Body = host::UserMappingRequest::Reply;
    if (reply.body.size() == sizeof(Body)) {
        auto body = read_as<Body>(reply.body);
        body.place.segment = body.place.segment < 0 ? body.place.segment : segment_id_;
        reply.body = blob_of(body);
    }
}

// False to hang up. The subject is never left waiting.
bool MockOwner::reply(const Descriptor& socket, const Packet& honest)
{
    Input& input = options_.replies;
    if (input.one_in(8)) {
        Packet refusal{
            {WireVersion::current, Topic::refusal, UCS_ERR_REJECTED}, blob_of("%s%n\n"), {}};
        refusal.damage(input);
        has_failed_a_request_ = true;
        refusal.header.topic = Topic::refusal;
        refusal.send(socket);
        return false;
    }
    Packet sent = honest;
    if (input.one_in(3)) {
        sent.damage(input);
        keep_to_own_segment(sent);
    }
    if (is_ignored(sent, honest)) {
        sent.send(socket);
        sent = honest;
    }
    if (must_be_refused(sent, honest)) {
        has_failed_a_request_ = true;
    }
    sent.send(socket);
    return true;
}

}  // namespace zipc::fuzz
