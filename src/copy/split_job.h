#pragma once

#include "copy/parts.h"

#include <array>
#include <atomic>
#include <functional>

namespace zipc {

// One large transfer, whose parts are claimed by whichever threads come to work on it. No part
// waits for a particular thread, so the initiator can always finish alone.
class SplitJob {
public:
    static constexpr unsigned max_workers = 16;
    using CopyPart = std::function<void(Part)>;  // Called from several threads at once.

    SplitJob(Partition partition, unsigned workers, const CopyPart& copy_part) noexcept
        : partition_(partition), channels_(workers, Channel{0}), copy_part_(copy_part)
    {
    }

    // Copies until no part is left to claim, and returns the bytes that this call copied. A worker
    // starts on its own channel, so that a repeated transfer finds its parts in the same caches.
    std::size_t work(unsigned worker) noexcept
    {
        std::size_t copied = 0;
        for (unsigned step = 0; step < channels_.count(); ++step) {
            copied += drain(channels_.channel_of(PartIndex{worker + step}));
        }
        return copied;
    }

private:
    struct alignas(cache_line) Cursor {
        std::atomic<std::size_t> next_round{0};
    };

    std::size_t drain(Channel channel) noexcept
    {
        auto& next_round = cursors_[static_cast<std::size_t>(channel)].next_round;
        for (std::size_t copied = 0;;) {
            const PartIndex index =
                channels_.part_on(channel, next_round.fetch_add(1, std::memory_order_relaxed));
            if (static_cast<std::size_t>(index) >= partition_.count()) {
                return copied;
            }
            copy_part_(partition_[index]);
            copied += partition_[index].length;
        }
    }

    Partition partition_;
    ChannelMap channels_;
    const CopyPart& copy_part_;
    std::array<Cursor, max_workers> cursors_;
};

}  // namespace zipc
