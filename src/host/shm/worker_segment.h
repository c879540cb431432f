#pragma once

#include "base/bytes.h"
#include "base/clock.h"
#include "base/ids.h"

#include <array>
#include <atomic>
#include <cstring>

// Each interface has one sparse memfd, its *segment*. The first page is a WorkerHeader, which all
// initiators map. After it come *blocks*, each of which one initiator may claim for a connection.

namespace zipc::host {

// Data that different cores write lies two lines apart, because processors fetch lines in pairs.
constexpr std::size_t line_pair = 2 * cache_line;

// Each side copies what the other wrote before it checks it.
template <typename T>
T copy_from_peer(const T& shared) noexcept
{
    static_assert(std::is_trivially_copyable_v<T>);
    T copy;
    std::memcpy(&copy, &shared, sizeof(T));
    std::atomic_signal_fence(std::memory_order_seq_cst);  // Or the compiler may read it again.
    return copy;
}

// Says which connections to look at. Several may share a bit, so it is only a hint.
class Doorbell {
public:
    static constexpr unsigned size = 7 * 64;
    enum class Index : std::uint32_t {};

    void ring(Index index) noexcept
    {
        const unsigned bit = raw(index) % size;
        words_[bit / 64].fetch_or(std::uint64_t{1} << bit % 64);
        summary_.fetch_or(std::uint64_t{1} << bit / 64);
    }

    [[nodiscard]] bool has_rung() const noexcept
    {
        return summary_.load(std::memory_order_relaxed) != 0;
    }

    // Clears each bit that is set, and then calls visit(index) for it.
    template <typename Visit>
    void answer(const Visit& visit)
    {
        const std::uint64_t summary = summary_.exchange(0);
        for (unsigned word = 0; word < words_.size(); ++word) {
            std::uint64_t bits = (summary >> word & 1U) != 0 ? words_[word].exchange(0) : 0;
            for (; bits != 0; bits &= bits - 1) {
                visit(Index{word * 64 + __builtin_ctzll(bits)});
            }
        }
    }

private:
    std::atomic<std::uint64_t> summary_;  // One bit for each word.
    std::array<std::atomic<std::uint64_t>, size / 64> words_;
};
static_assert(sizeof(Doorbell) == cache_line);

// One more than the block's position in the segment, which leaves the first place to the header.
enum class BlockNumber : std::uint32_t { none = 0 };

// Any initiator can write all of it, so nothing here is trusted, and the service thread's tick
// makes up for a hint that was lost.
struct WorkerHeader {
    static constexpr std::size_t block_stride = 4 * MiB;
    static constexpr std::uint32_t max_blocks = (1U << 24U) - 1;
    static constexpr std::size_t size_with_blocks = (max_blocks + 1) * block_stride;

    static constexpr std::size_t offset_of(BlockNumber block) noexcept
    {
        return raw(block) * block_stride;
    }
    static constexpr Doorbell::Index doorbell_of(BlockNumber block) noexcept
    {
        return Doorbell::Index{static_cast<std::uint32_t>(raw(block) % Doorbell::size)};
    }

    alignas(line_pair) Doorbell doorbell;  // For progress.
    std::atomic<std::uint64_t> sleep;  // The number of the worker's sleep, or 0 once it is woken.

    // When progress last ran. If the worker shares its core, it is expected back until the second.
    alignas(line_pair) std::atomic<Clock::time_point> heartbeat;
    std::atomic<Clock::time_point> expected_back_until;

    alignas(line_pair) Doorbell service_doorbell;  // For the service thread.

    // An initiator takes the next number, claims that block, and lists it among the arrivals.
    alignas(line_pair) std::atomic<std::uint32_t> blocks_taken;
    std::atomic<bool> has_arrivals;
    std::atomic<bool> is_closed;
    std::atomic<ProcessId> process;
    std::atomic<IfaceId> iface;
    std::array<std::atomic<BlockNumber>, 512> arrivals;
};
static_assert(sizeof(WorkerHeader) <= 4 * KiB);

}  // namespace zipc::host
