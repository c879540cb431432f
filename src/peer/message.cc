#include "peer/message.h"

#include <sys/socket.h>

#include <array>

namespace zipc {
namespace {

struct FileSpace {
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(Message::max_files * sizeof(int))> bytes{};
};

Error connection_ended()
{
    return failure(UCS_ERR_CONNECTION_RESET, "the peer has exited or closed UCX");
}

std::vector<Descriptor> take_files(const msghdr& packet)
{
    std::vector<Descriptor> files;
    const cmsghdr* control = CMSG_FIRSTHDR(&packet);
    if (control != nullptr && control->cmsg_level == SOL_SOCKET &&
        control->cmsg_type == SCM_RIGHTS) {
        for (std::size_t at = 0; CMSG_LEN(at) < control->cmsg_len; at += sizeof(int)) {
            int number = -1;
            std::memcpy(&number, CMSG_DATA(control) + at, sizeof(int));
            files.push_back(Descriptor(number));
        }
    }
    return files;
}

}  // namespace

Error version_mismatch(const char* what, WireVersion theirs)
{
    return failure(UCS_ERR_UNSUPPORTED,
                   "%s has wire version %u, but this process speaks %u; "
                   "run the same zipc release in every process",
                   what, static_cast<unsigned>(theirs),
                   static_cast<unsigned>(WireVersion::current));
}

Outcome send_message(const Descriptor& socket, MessageHeader header, ConstBytes body,
                     const Attachments& files)
{
    if (body.size > Message::max_body || files.size() > Message::max_files) {
        return failure(UCS_ERR_EXCEEDS_LIMIT, "a message to a peer is too long");
    }
    std::array pieces{iovec{&header, sizeof(header)},
                      iovec{const_cast<std::byte*>(body.data), body.size}};
    msghdr packet{};
    packet.msg_iov = pieces.data();
    packet.msg_iovlen = pieces.size();
    FileSpace space;
    if (!files.empty()) {
        packet.msg_control = space.bytes.data();
        packet.msg_controllen = CMSG_SPACE(files.size() * sizeof(int));
        cmsghdr* control = CMSG_FIRSTHDR(&packet);
        control->cmsg_level = SOL_SOCKET;
        control->cmsg_type = SCM_RIGHTS;
        control->cmsg_len = CMSG_LEN(files.size() * sizeof(int));
        for (std::size_t index = 0; index < files.size(); ++index) {
            const int number = files[index]->get();
            std::memcpy(CMSG_DATA(control) + index * sizeof(int), &number, sizeof(int));
        }
    }
    if (::sendmsg(socket.get(), &packet, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) {
        return Done{};
    }
    if (errno == EAGAIN) {
        return quiet_failure(UCS_ERR_NO_RESOURCE);
    }
    if (is_shortage(errno)) {
        return Error{UCS_ERR_NO_RESOURCE, system_failure("send to a peer").text};
    }
    return errno == EPIPE || errno == ECONNRESET ? connection_ended()
                                                 : system_failure("send to a peer");
}

Result<std::optional<Message>> receive_message(const Descriptor& socket)
{
    Message message;
    message.body.resize(Message::max_body);
    std::array pieces{iovec{&message.header, sizeof(message.header)},
                      iovec{message.body.data(), message.body.size()}};
    FileSpace space;
    msghdr packet{};
    packet.msg_iov = pieces.data();
    packet.msg_iovlen = pieces.size();
    packet.msg_control = space.bytes.data();
    packet.msg_controllen = space.bytes.size();
    const auto receive = [&] {
        return ::recvmsg(socket.get(), &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    };
    ssize_t size = receive();
    // An error is reported once, ahead of the peer's last words.
    if (size < 0 && errno != EAGAIN) {
        size = receive();
    }
    if (size < 0 && is_shortage(errno)) {
        return std::optional<Message>();
    }
    // An empty packet can carry files too, which must be closed.
    message.files = size < 0 ? std::vector<Descriptor>() : take_files(packet);
    if (size <= 0) {
        return connection_ended();
    }
    message.files_lost = (packet.msg_flags & MSG_CTRUNC) != 0;
    if (static_cast<std::size_t>(size) < sizeof(MessageHeader) ||
        (packet.msg_flags & MSG_TRUNC) != 0) {
        return failure(UCS_ERR_INVALID_PARAM, "a peer sent a malformed message");
    }
    message.body.resize(static_cast<std::size_t>(size) - sizeof(MessageHeader));
    return std::optional(std::move(message));
}

}  // namespace zipc
