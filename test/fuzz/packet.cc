#include "fuzz/packet.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

namespace zipc::fuzz {
namespace {

constexpr std::size_t too_many_files = Message::max_files + 2;

Descriptor unsealed_file()
{
    Descriptor file(::memfd_create("mock-unsealed", MFD_CLOEXEC));
    require(::ftruncate(file.get(), MiB) == 0, "a file can be made");
    return file;
}

}  // namespace

const Attachments& unfit_files()
{
    static const Descriptor tiny = value_of(make_shared_file("mock-tiny", 8));
    static const Descriptor unsealed = unsealed_file();
    static const Descriptor event(::eventfd(0, EFD_CLOEXEC));
    static const Descriptor path(
        ::open(("/proc/self/fd/" + std::to_string(tiny.get())).c_str(), O_PATH | O_CLOEXEC));
    static const Attachments all{&tiny, &unsealed, &event, &path};
    return all;
}

void Packet::damage(Input& input)
{
    input.damage(test::all_of(body));
    if (input.one_in(4)) {
        header = input.damaged(header);
    }
    if (input.one_in(8)) {
        body.resize(input.up_to(Message::max_body + 8), std::byte{'%'});
    }
    if (!files.empty() && input.one_in(4)) {
        files[input.below(files.size())] = input.pick(unfit_files());
    }
    if (input.one_in(8)) {
        files.resize(input.below(too_many_files + 1), input.pick(unfit_files()));
    }
    if (input.one_in(32)) {
        header_size = input.below(sizeof(header));
        body.clear();
    }
}

void Packet::send(const Descriptor& socket) const
{
    std::array pieces{iovec{const_cast<MessageHeader*>(&header), header_size},
                      iovec{const_cast<std::byte*>(body.data()), body.size()}};
    struct {
        std::size_t length;
        int level = SOL_SOCKET;
        int type = SCM_RIGHTS;
        std::array<int, too_many_files> numbers{};
    } control{CMSG_LEN(files.size() * sizeof(int))};
    std::transform(files.begin(), files.end(), control.numbers.begin(),
                   [](const Descriptor* file) { return file->get(); });
    msghdr packet{};
    packet.msg_iov = pieces.data();
    packet.msg_iovlen = pieces.size();
    packet.msg_control = &control;
    packet.msg_controllen = files.empty() ? 0 : control.length;
    require(TEMP_FAILURE_RETRY(::sendmsg(socket.get(), &packet, MSG_NOSIGNAL)) >= 0 ||
                errno == EPIPE || errno == ECONNRESET,
            "a packet can be sent");
}

Caller::Caller(const Subject& subject)
    : socket_(
          value_of(subject.socket_of(subject.address().process).connect(std::chrono::minutes(1))))
{
}

std::optional<Message> Caller::receive() const
{
    constexpr int patience_ms = 20'000;
    for (;;) {
        pollfd readable{socket_.get(), POLLIN, 0};
        require(::poll(&readable, 1, patience_ms) != 0, "the service thread answers");
        auto received = receive_message(socket_);
        if (!received) {
            return std::nullopt;
        }
        if (*received) {
            return std::move(*received);
        }
    }
}

}  // namespace zipc::fuzz
