#pragma once

#include "copy/batch_rule.h"
#include "copy/copier.h"
#include "copy/copy_offer.h"
#include "host/shm/worker_segment.h"
#include "window/table.h"

namespace zipc::host {

// One large copy, whose parts the target may claim after taking the offer.
struct SharedCopyJob {
    struct Description {
        std::uint64_t number;
        WindowName window;
        WindowName connection;  // See Key::connection.
        WindowName buffer;      // An allocation that holds every local piece, if there is one.
        Range buffer_range;
        std::size_t part_size;
        std::uint32_t piece_count;
        std::uint32_t workers;  // The target is the last.
        Direction direction;
        RunLength run;
        std::uint8_t is_swap;  // See SharedCopy::Order.
    };

    // As the initiator sees it.
    struct Entry {
        Address local;
        Range remote;
    };

    alignas(line_pair) CopyOffer offer;
    std::atomic<bool> has_failed;   // The target could not finish a part that it had claimed.
    std::atomic<bool> is_declined;  // The target will never take parts on this connection.
    std::atomic<std::size_t> copied;
    Description description;
    PartCursors cursors;
    std::array<Entry, BatchRule::max_copies> entries;
};

}  // namespace zipc::host
