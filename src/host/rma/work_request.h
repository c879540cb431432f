#pragma once

#include "host/mem/remote_key.h"
#include "uct/send_queue.h"

namespace zipc::host {

// One contiguous piece of a put or a get, as its caller gave it.
struct TransferPiece {
    Bytes local;
    Target target;
};

// What the UCT call promises about the local buffer.
enum class Form : std::uint8_t {
    zero_copy,     // It stays until the completion.
    short_put,     // A put whose buffer is gone when the call returns.
    buffered_put,  // The same, but the call can no longer be refused.
    buffered_get,  // A get whose bytes go to a callback.
    short_get,     // A get whose buffer must be filled when the call returns.
};

// An entry of the send queue. An atomic, or an entry that only waits for those before it, has
// no local bytes.
struct WorkRequest {
    std::uint64_t ring_requests_to_await;  // Once issued: it ends when that many requests have.

    Bytes local;  // What is left to issue.
    Target target;
    Direction direction;
    Form form;
    bool may_join_next;  // False if a fence may lie between this operation and the next.

    // Paths that have been tried.
    bool copy_has_failed;
    bool pull_was_refused;

    // The bytes that it writes, as their owner knows them.
    [[nodiscard]] static Range written_by(Direction direction, Bytes local, Target target) noexcept
    {
        return {direction == Direction::put ? target.address : address_of(local.data), local.size};
    }
};

using SendQueue = uct::SendQueue<WorkRequest>;
using uct::WorkIndex;
using uct::WorkKind;

}  // namespace zipc::host
