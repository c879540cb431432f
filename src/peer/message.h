#pragma once

#include "base/bytes.h"
#include "base/descriptor.h"
#include "base/ids.h"
#include "base/result.h"

#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

namespace zipc {

// The version of all that two processes share: keys, addresses, these messages and the layouts in
// shared memory. It is the first byte of each, in every release.
enum class WireVersion : std::uint8_t { current = 6 };

// Refuses `what`, which carries another version than ours.
Error version_mismatch(const char* what, WireVersion theirs);

// What a request asks for. The layer that serves an opcode defines its request and its reply.
enum class Opcode : std::uint8_t {
    refusal,  // The reply to a caller whose request is not read at all.
    window_table,
    status,
    connect,
    host_memory,
    user_mapping,
    user_mapping_inquiry,
    gpu_memory,
    gpu_import_released,
    gpu_validation,
    gpu_staged_copy,
    gpu_probe_key,
    gpu_writer,
    gpu_revoked_puts
};

struct MessageHeader {
    WireVersion version = WireVersion::current;
    Opcode opcode = Opcode::refusal;
    std::int16_t status = UCS_OK;  // Of a reply. The body of a failure is its text.
    std::uint32_t unused = 0;
    ProcessId caller = ProcessId::none;  // Of a request.
};
static_assert(sizeof(MessageHeader) == 16);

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
        std::memcpy(static_cast<void*>(&value), body.data(), sizeof(T));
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

}  // namespace zipc
