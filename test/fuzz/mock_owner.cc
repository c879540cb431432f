#include "fuzz/mock_owner.h"

#include "host/mem/exports.h"
#include "host/mem/user_mappings.h"

#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>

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

bool must_be_refused(const Packet& sent, const Packet& honest)
{
    return !sent.is_framed() || sent.header.version != WireVersion::current ||
           sent.header.status != UCS_OK || sent.body.size() != honest.body.size() ||
           sent.files != honest.files;
}

// The subject tries again after these, so they do not fail a request.
bool is_retried(const Packet& sent)
{
    return (sent.header_size == 0 && sent.body.empty()) ||
           sent.header.status == UCS_ERR_NO_RESOURCE;
}

}  // namespace

EventLoop& mock_loop()
{
    static LivenessLock unseen;
    static const std::unique_ptr<EventLoop> loop = value_of(EventLoop::start(unseen));
    return *loop;
}

const WakeupSender& mock_wakeup_sender()
{
    static const WakeupSender sender = value_of(WakeupSender::open());
    return sender;
}

MockOwner::MockOwner(const Subject& subject, Options options)
    : options_(options),
      id_(new_process_id()),
      name_(subject.socket_of(id_)),
      identity_page_(value_of(make_identity_page(options.has_kernel_path ? id_ : ProcessId::none))),
      table_(mock_file(options.table_size)),
      memory_(mock_file(mock_memory_size)),
      connection_(
          mock_file(host::ConnectionLayout::size_for(host::ConnectionLayout::max_ring_window))),
      worker_(mock_file(sizeof(host::WorkerHeader))),
      subjects_wakeups_(name_.for_waking(subject.address().process, IfaceId::none)),
      wakeups_(value_of(WakeupReceiver::open(name_.for_waking(id_, IfaceId::none)))),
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
        slot.backing_slot = key(Window::allocation).window.slot;
    }
    table().header.owner = id_;
    table().header.identity_page = address_of(identity_page_.data());
    set_liveness(true);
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

void MockOwner::announce_revocation() const
{
    ++table().header.revocations;
    mock_wakeup_sender().wake(subjects_wakeups_, Wakeup::revocation);
}

void MockOwner::exit()
{
    const auto paused = mock_loop().pause();
    set_liveness(false);
    listener_watch_ = {};
    listener_ = {};
    sockets_.clear();
    wakeups_.reset();
}

// No real mutex, which its holder would follow into whatever a target has written there.
void MockOwner::set_liveness(bool is_held) const
{
    std::memset(static_cast<void*>(&table().header.liveness), is_held ? 1 : 0,
                sizeof(LivenessLock));
}

void MockOwner::accept()
{
    Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const auto added = sockets_.insert(sockets_.end(), {std::move(socket), {}});
    added->watch = value_of(mock_loop().watch(added->socket, [this, added] { hear(added); }));
}

void MockOwner::hear(std::list<Socket>::iterator connection)
{
    const auto request = receive_message(connection->socket);
    if (request && !*request) {
        return;
    }
    if (const auto honest = request ? honest_reply((*request)->header) : std::nullopt) {
        reply(connection->socket, *honest);
    }
    sockets_.erase(connection);
}

std::optional<Packet> MockOwner::honest_reply(const MessageHeader& request)
{
    const auto with = [&request](const auto& body, Attachments files) {
        return Packet::of(request.opcode, body, std::move(files));
    };
    const Key allocation = key(Window::allocation);
    switch (request.opcode) {
    case Opcode::window_table:
        return with(TableRequest::Reply{}, {&table_.file});
    case Opcode::connect:
        return with(host::ConnectRequest::Reply{host::ConnectionLayout::min_ring_window, {}},
                    {&connection_.file, &worker_.file});
    case Opcode::host_memory:
        return with(host::MemoryRequest::Reply{allocation.range, raw(allocation.window.slot)},
                    {&memory_.file});
    case Opcode::user_mapping:
        return user_mapping_reply();
    default:
        return std::nullopt;
    }
}

Packet MockOwner::user_mapping_reply()
{
    host::UserMappingRequest::Reply body{
        1, key(Window::user_mapped).range, {Subject::guard_size, 0, host::SharedPlace::in_a_file}};
    if (!options_.replies.one_in(2)) {
        return Packet::of(Opcode::user_mapping, body, {&memory_.file});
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
    return Packet::of(Opcode::user_mapping, body);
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

// The subject is never left waiting.
void MockOwner::reply(const Descriptor& socket, const Packet& honest)
{
    Input& input = options_.replies;
    Packet sent = honest;
    if (input.one_in(8)) {
        sent = {{WireVersion::current, Opcode::refusal, UCS_ERR_REJECTED}, blob_of("%s%n\n"), {}};
    }
    if (input.one_in(3)) {
        sent.damage(input);
        keep_to_own_segment(sent);
    }
    if (is_retried(sent)) {
        sent = honest;
    }
    if (must_be_refused(sent, honest)) {
        has_failed_a_request_ = true;
    }
    sent.send(socket);
}

}  // namespace zipc::fuzz
