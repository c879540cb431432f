#pragma once

#include "base/bytes.h"
#include "base/descriptor.h"
#include "base/result.h"

#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

namespace zipc {

// The version of all that two processes share: keys, addresses, these messages and the layouts in
// shared memory. It is the first byte of each, in every release.
enum class WireVersion : std::uint8_t { current = 4 };

// Refuses `what`, which carries another version than ours.
Error version_mismatch(const char* what, WireVersion theirs);

// What a request asks for. The layer that serves a topic defines its request and its reply.
enum class Topic : std::uint8_t {
    notice,
    window_table,
    host_memory,
    message_ring,
    gpu_memory,
    gpu_loan_return,
    line,
    summons,
    user_mapping,
    user_mapping_inquiry,
    refusal,  // Why a connection is being closed. It answers every request.
    status,
    gpu_validation,
    gpu_staged_copy,
    gpu_probe_key,
    gpu_writer,
    gpu_revoked_puts
};

struct MessageHeader {
    WireVersion version = WireVersion::current;
    Topic topic = Topic::notice;
    std::int16_t status = UCS_OK;  // Of a reply. The body of a failure is its text.
    std::uint32_t sequence = 0;    // A reply repeats its request's.
};
static_assert(sizeof(MessageHeader) == 8);

struct Message {
    static constexpr std::size_t max_body = 4 * KiB;
    static constexpr std::size_t max_files = 32;

    MessageHeader header;
    std::vector<std::byte> body;
    std::vector<Descriptor> files;
    bool files_lost = false;  // This process had no descriptors left to receive them.

    template <typename T>
    [[nodiscard]] std::optional<T> body_as() const noexcept
    {
        static_assert(std::is_trivially_copyable_v<T>);
        if (body.size() != sizeof(T)) {
            return std::nullopt;
        }
        T value;
        std::memcpy(&value, body.data(), sizeof(T));
        return value;
    }
};

using Attachments = std::vector<const Descriptor*>;

// Neither call blocks or raises SIGPIPE. A shortage gives UCS_ERR_NO_RESOURCE, with no text if it
// is a full socket.
Outcome send_message(const Descriptor& socket, MessageHeader header, ConstBytes body = {},
                     const Attachments& files = {});

// Gives nothing if no message waits, and an error if the connection has ended.
Result<std::optional<Message>> receive_message(const Descriptor& socket);

// Whether the other end has yet to read something that was sent.
bool has_unread_output(const Descriptor& socket) noexcept;

}  // namespace zipc
