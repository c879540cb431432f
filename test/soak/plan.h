#pragma once

#include "backing_memory.h"
#include "random.h"

#include <deque>

namespace zipc::soak {

struct Step : Operation {
    bool waits = false;           // It is posted only once all before it have ended.
    Blob expected;                // What it must fetch,
    std::size_t expected_at = 0;  // and where in the local buffer.
    unsigned endings = 0;
};

// Random operations on one part, with the results that they must have. Making it changes the
// mirror as they will change the window. It ends with the message that has the owner compare the
// two.
class Plan {
public:
    struct Setting {
        Incarnation self;
        Incarnation peer;
        Memory window;
        unsigned part;
        WindowInfo& info;
        const Transport& transport;
        const BackingMemory& workspace;  // Zeroed. The local buffers are cut from it, with gaps.
        std::uint64_t& messages_sent;
    };

    static constexpr std::size_t workspace_size = 6 * MiB;

    Plan(const Setting& setting, Random& random);

    std::deque<Step> steps;
    std::size_t workspace_used = 0;  // With a gap at the end.

private:
    void add_something();
    void add_transfer(Operation::Kind kind, std::size_t offset, std::size_t size);
    void add_batch();
    void add_atomic();
    void add_atomic_on_common_word();
    MessageHeader add_message(std::size_t longest);
    void add_burst_of_messages();
    void add_barrier();
    Step& add_access(Operation::Kind kind, std::size_t offset, std::size_t size);
    Step& add(Operation::Kind kind);

    Bytes take_buffer(std::size_t size, std::size_t alignment = 1);
    [[nodiscard]] std::size_t room() const;
    std::size_t place_for(std::size_t size);

    const Setting setting_;
    Random& random_;
    std::byte* const mirror_;
    std::vector<Range> touched_;  // Since the last barrier.
    bool next_waits_ = false;
};

}  // namespace zipc::soak
