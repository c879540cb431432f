#pragma once

#include "base/clock.h"
#include "base/ids.h"
#include "layout.h"
#include "options.h"

#include <atomic>

// The memory that the supervisor and all workers share, outside UCX. Any of them may be stopped or
// killed at any point, so it holds no locks.

namespace zipc::soak {

constexpr unsigned max_ranks = 32;
constexpr unsigned survivor_count = 2;  // The first ranks' workers are never killed.

// Whatever takes longer than this has hung.
constexpr std::chrono::seconds patience{30};

// One process's time in a rank. A rank's incarnations count up.
enum class Incarnation : std::uint32_t { none = 0 };

constexpr Incarnation incarnation_of(unsigned rank, unsigned generation)
{
    return Incarnation{generation * max_ranks + rank};
}
constexpr unsigned rank_of(Incarnation incarnation)
{
    return raw(incarnation) % max_ranks;
}
constexpr unsigned generation_of(Incarnation incarnation)
{
    return raw(incarnation) / max_ranks;
}
std::string name_of(Incarnation incarnation);

// Something for each of a rank's latest incarnations.
template <typename T>
struct PerIncarnation {
    T& operator[](Incarnation incarnation)
    {
        return values[generation_of(incarnation) % values.size()];
    }

    std::array<T, 64> values;
};

// What a message says about itself.
struct MessageHeader {
    static constexpr unsigned size_bits = 23;
    static constexpr unsigned sequence_bits = 19;

    static MessageHeader of(Incarnation sender, std::uint64_t sequence, std::size_t size)
    {
        return {(((raw(sender) << sequence_bits) | wrapped(sequence)) << size_bits) | size};
    }
    static std::uint64_t wrapped(std::uint64_t sequence)
    {
        return sequence % (1U << sequence_bits);
    }

    [[nodiscard]] Incarnation sender() const
    {
        return static_cast<Incarnation>(word >> (sequence_bits + size_bits));
    }
    [[nodiscard]] std::uint64_t sequence() const { return wrapped(word >> size_bits); }
    [[nodiscard]] std::size_t size() const { return word % (1U << size_bits); }
    [[nodiscard]] std::uint64_t seed_for(Incarnation receiver) const
    {
        return mix(word, raw(receiver));
    }

    std::uint64_t word;
};

// An address or a key.
struct SharedBlob {
    void write(const std::vector<std::byte>& text);
    [[nodiscard]] std::vector<std::byte> read() const;

    std::size_t size;
    std::array<std::byte, 1024> bytes;
};

struct WindowPart {
    std::atomic<Incarnation> holder;

    // The label of the message on which the owner is to check the part. Until it has, the part may
    // differ from the mirror, and nobody claims it.
    std::atomic<std::uint64_t> audit;
};

// The owner writes this only while it holds every part, and others read it only while they hold
// one.
struct WindowInfo {
    std::array<WindowPart, part_count> parts;
    Incarnation owner;
    std::uint64_t edition;
    unsigned parts_in_use;  // The largest is often left out, for it takes long to fill.
    std::uint64_t address;
    SharedBlob key;
    std::array<std::byte, window_size> mirror;  // What the window must hold.
};

struct TransportInfo {
    std::atomic<Incarnation> incarnation;  // Whose address follows; none while it is being written.
    SharedBlob address;
    std::array<WindowInfo, memory_count> windows;
};

enum class Command : unsigned { work, exit, exec, close };

struct Footprint {
    std::size_t resident_bytes;
    std::size_t heap_bytes;
    std::size_t descriptors;
    std::size_t mappings;
};

struct Rank {
    std::atomic<Command> order;
    std::atomic<Incarnation>
        last_gone;  // Set before the process does anything that its peers may notice.
    std::atomic<Incarnation> last_ended;  // Set once it has been reaped.
    std::atomic<Clock::time_point> heartbeat;
    std::atomic<Clock::time_point> resumed_at;
    PerIncarnation<std::atomic<Clock::time_point>> killed_at;

    std::atomic<unsigned> quiet_for_census;
    std::atomic<unsigned> counted_for_census;
    Footprint footprint;

    std::array<TransportInfo, api_count> transports;
};

struct Totals {
    std::atomic<std::uint64_t> operations;
    std::atomic<std::uint64_t> bytes;
    std::atomic<std::uint64_t> failed_operations;
    std::atomic<std::uint64_t> audits;
    std::atomic<std::uint64_t> windows;
    std::atomic<std::uint64_t> connections;
    std::atomic<std::uint64_t> losses;
    std::array<std::atomic<std::uint64_t>, 30'000> kills_noticed_by_millisecond;
};

struct SharedState {
    [[nodiscard]] Rank& rank(Incarnation incarnation) { return ranks[rank_of(incarnation)]; }
    [[nodiscard]] bool has_gone(Incarnation incarnation)
    {
        return rank(incarnation).last_gone >= incarnation;
    }
    [[nodiscard]] bool has_ended(Incarnation incarnation)
    {
        return rank(incarnation).last_ended >= incarnation;
    }
    [[nodiscard]] TransportInfo& transport(unsigned rank, Api api)
    {
        return ranks[rank].transports[raw(api)];
    }
    [[nodiscard]] Totals& totals(Api api) { return tallies[raw(api)]; }

    std::atomic<bool> has_fault;
    std::atomic<unsigned> census;  // The number of the one under way, or 0.
    std::array<Totals, api_count> tallies;
    std::array<Rank, max_ranks> ranks;
};

// All zero at first. The supervisor's first call maps it, for its children too.
SharedState& shared();

// Takes the shared out of this process's resident memory.
void page_out_shared();

// Fails the run and ends this worker, even from a callback.
[[noreturn]] void fault(const std::string& what);

// Fails the run if something that began then is still not over.
void check_patience(Clock::time_point since, const char* what, Api api, Incarnation peer);

}  // namespace zipc::soak
