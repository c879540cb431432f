#pragma once

#include "fuzz/packet.h"
#include "host/shm/connection_layout.h"
#include "peer/event_loop.h"
#include "peer/wakeup.h"

namespace zipc::fuzz {

// Plays a new peer process to the subject. Targets write to its shared memory as they please, and
// its own input damages its replies.
class MockOwner {
public:
    static constexpr std::size_t window_size = 256 * KiB;

    // The first three windows are the same bytes, in the middle of the allocation.
    enum class Window : std::uint32_t { allocated, user_mapped, unmappable, allocation };
    static constexpr std::size_t window_count = 4;

    struct Table {
        TableHeader header;
        std::array<Slot, window_count> slots;
    };

    struct Options {
        Input replies{{}};
        bool has_kernel_path = true;
        std::size_t table_size = sizeof(Table);  // What the subject gets to see.
    };

    MockOwner(const Subject& subject, Options options);
    MockOwner(const MockOwner&) = delete;
    MockOwner& operator=(const MockOwner&) = delete;
    ~MockOwner();

    [[nodiscard]] ProcessId id() const { return id_; }
    [[nodiscard]] test::UctAddress address() const;
    [[nodiscard]] Key key(Window window) const;

    [[nodiscard]] Table& table() const { return table_.mapping.as<Table>(); }
    [[nodiscard]] host::ConnectionLayout& connection() const
    {
        return connection_.mapping.as<host::ConnectionLayout>();
    }
    [[nodiscard]] host::WorkerHeader& worker() const
    {
        return worker_.mapping.as<host::WorkerHeader>();
    }

    // Whether some reply so far was one that the subject must not accept.
    [[nodiscard]] bool has_failed_a_request() const { return has_failed_a_request_; }
    [[nodiscard]] bool guards_are_intact() const;

    void announce_revocation() const;
    void exit();

private:
    struct Socket {
        Descriptor socket;
        Subscription watch;
    };

    void set_liveness(bool is_held) const;
    void accept();
    void hear(std::list<Socket>::iterator connection);
    std::optional<Packet> honest_reply(const MessageHeader& request);
    Packet user_mapping_reply();
    void keep_to_own_segment(Packet& reply) const;
    void reply(const Descriptor& socket, const Packet& honest);

    Options options_;
    const ProcessId id_;
    const SocketName name_;
    const Mapping identity_page_;
    const SharedMemory table_;
    const SharedMemory memory_;
    const SharedMemory connection_;
    const SharedMemory worker_;
    const SocketName subjects_wakeups_;
    std::optional<WakeupReceiver> wakeups_;
    std::atomic<bool> has_failed_a_request_{false};

    // Guarded by the loop's pause().
    int segment_id_ = -1;
    Mapping segment_;
    Descriptor listener_;
    Subscription listener_watch_;
    std::list<Socket> sockets_;
};

// Starts the thread on which all mock owners answer.
EventLoop& mock_loop();

const WakeupSender& mock_wakeup_sender();

}  // namespace zipc::fuzz
