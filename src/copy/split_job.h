#pragma once

#include "copy/parts.h"

#include <array>
#include <atomic>
#include <functional>

namespace zipc {

// How far each channel of a transfer has been claimed. It may lie in shared memory.
struct PartCursors {
    struct alignas(cache_line) Cursor {
        std::atomic<std::size_t> next_round{0};
    };
    std::array<Cursor, 16> of_channel;
};

// One large transfer, whose parts are claimed by whichever threads come to work on it. No part
// waits for a particular thread, so the initiator can always finish alone.
class SplitJob {
public:
    static constexpr unsigned max_workers = std::tuple_size_v<decltype(PartCursors::of_channel)>;
    using CopyPart = std::function<void(Part)>;  // Called from several threads at once.

    SplitJob(Partition partition, unsigned workers, PartCursors& cursors,
             const CopyPart& copy_part) noexcept
        : partition_(partition),
          channels_(std::min(workers, max_workers), Channel{0}),
          cursors_(cursors),
          copy_part_(copy_part)
    {
    }

    // For cursors that have served before. No worker may have started.
    void rewind() noexcept
    {
        for (auto& cursor :
             Span<PartCursors::Cursor>{cursors_.of_channel.data(), channels_.count()}) {
            cursor.next_round.store(0, std::memory_order_relaxed);
        }
    }

    // Copies until no part is left to claim or the budget is spent, and returns the bytes that this
    // call copied. A worker starts on its own channel, so that a repeated transfer finds its parts
    // in the same caches.
    std::size_t work(unsigned worker, std::size_t budget = SIZE_MAX) noexcept
    {
        std::size_t copied = 0;
        for (unsigned step = 0; step < channels_.count() && copied < budget; ++step) {
            copied += drain(channels_.channel_of(PartIndex{worker + step}), budget - copied);
        }
        return copied;
    }

private:
    std::size_t drain(Channel channel, std::size_t budget) noexcept
    {
        auto& next_round = cursors_.of_channel[static_cast<std::size_t>(channel)].next_round;
        std::size_t copied = 0;
        while (copied < budget) {
            const PartIndex index =
                channels_.part_on(channel, next_round.fetch_add(1, std::memory_order_relaxed));
            if (static_cast<std::size_t>(index) >= partition_.count()) {
                break;
            }
            copy_part_(partition_[index]);
            copied += partition_[index].length;
        }
        return copied;
    }

    Partition partition_;
    ChannelMap channels_;
    PartCursors& cursors_;
    const CopyPart& copy_part_;
};

}  // namespace zipc
