#pragma once

#include "fuzz/packet.h"
#include "host/line_layout.h"
#include "peer/event_loop.h"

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
    [[nodiscard]] host::RingLayout& ring() const { return ring_.mapping.as<host::RingLayout>(); }
    [[nodiscard]] host::LineLayout& line() const { return line_.mapping.as<host::LineLayout>(); }
    [[nodiscard]] host::Bell& bell() const { return bell_.mapping.as<host::Bell>(); }

    // Whether some reply so far was one that the subject must not accept.
    [[nodiscard]] bool has_failed_a_request() const { return has_failed_a_request_; }
    [[nodiscard]] bool guards_are_intact() const;

    void send_notice() const;
    void exit();

private:
    struct Connection {
        Descriptor socket;
        Subscription watch;
    };

    void set_lifeline(bool is_held) const;
    void accept();
    void hear(std::list<Connection>::iterator connection);
    std::optional<Packet> honest_reply(const MessageHeader& request);
    Packet user_mapping_reply(std::uint32_t sequence);
    void keep_to_own_segment(Packet& reply) const;
    bool reply(const Descriptor& socket, const Packet& honest);

    Options options_;
    const ProcessId id_;
    const SocketName name_;
    const Mapping landmark_;
    const SharedMemory table_;
    const SharedMemory memory_;
    const SharedMemory ring_;
    const SharedMemory line_;
    const SharedMemory bell_;  // Also the doorbell.
    const Descriptor alarm_;
    std::atomic<bool> has_failed_a_request_{false};

    // Guarded by the loop's pause().
    int segment_id_ = -1;
    Mapping segment_;
    Descriptor listener_;
    Subscription listener_watch_;
    std::list<Connection> connections_;
};

// Starts the thread on which all mock owners answer.
EventLoop& mock_loop();

}  // namespace zipc::fuzz
