#pragma once

#include "fuzz/input.h"
#include "fuzz/subject.h"

namespace zipc::fuzz {

// A socket message that need not obey any limit.
struct Packet {
    template <typename Body>
    static Packet of(Opcode opcode, const Body& body, Attachments files = {})
    {
        return {{WireVersion::current, opcode}, blob_of(body), std::move(files)};
    }

    void damage(Input& input);
    void send(const Descriptor& socket) const;

    // If not, the receiver ends the connection.
    [[nodiscard]] bool is_framed() const
    {
        return header_size == sizeof(header) && body.size() <= Message::max_body;
    }

    MessageHeader header;
    test::Blob body;
    Attachments files;
    std::size_t header_size = sizeof(header);
};

// Files of which none can stand in for zipc's shared memory.
const Attachments& unfit_files();

// A bare socket, for one request to the subject's service thread.
class Caller {
public:
    explicit Caller(const Subject& subject);

    void send(const Packet& packet) const { packet.send(socket_); }

    // The reply; nothing after a hang-up.
    [[nodiscard]] std::optional<Message> receive() const;

    template <typename Request>
    [[nodiscard]] Message call(const Request& request) const
    {
        send(Packet::of(Request::opcode, request));
        std::optional<Message> reply = receive();
        require(reply && reply->header.status == UCS_OK, "an honest request is granted");
        return std::move(*reply);
    }

private:
    Descriptor socket_;
};

}  // namespace zipc::fuzz
