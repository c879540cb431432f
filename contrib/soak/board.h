#pragma once

#include "base/clock.h"
#include "base/ids.h"
#include "layout.h"
#include "options.h"

#include <atomic>

// The memory that the supervisor and all workers share, outside UCX. Any of them may be stopped or
// killed at any point, so it holds no locks.

namespace zipc::soak {

constexpr unsigned max_seats = 32;
constexpr unsigned survivor_count = 2;  // The first seats' workers are never killed.

// Whatever takes longer than this has hung.
constexpr std::chrono::seconds patience{30};

// One process's time in a seat. A seat's lives count up.
enum class Life : std::uint32_t { none = 0 };

constexpr Life life_of(unsigned seat, unsigned generation)
{
    return Life{generation * max_seats + seat};
}
constexpr unsigned seat_of(Life life)
{
    return raw(life) % max_seats;
}
constexpr unsigned generation_of(Life life)
{
    return raw(life) / max_seats;
}
std::string name_of(Life life);

// Something for each of a seat's latest lives.
template <typename T>
struct PerLife {
    T& operator[](Life life) { return values[generation_of(life) % values.size()]; }

    std::array<T, 64> values;
};

// What a message says about itself.
struct Label {
    static constexpr unsigned size_bits = 23;
    static constexpr unsigned sequence_bits = 19;

    static Label of(Life sender, std::uint64_t sequence, std::size_t size)
    {
        return {(((raw(sender) << sequence_bits) | wrapped(sequence)) << size_bits) | size};
    }
    static std::uint64_t wrapped(std::uint64_t sequence)
    {
        return sequence % (1U << sequence_bits);
    }

    [[nodiscard]] Life sender() const
    {
        return static_cast<Life>(word >> (sequence_bits + size_bits));
    }
    [[nodiscard]] std::uint64_t sequence() const { return wrapped(word >> size_bits); }
    [[nodiscard]] std::size_t size() const { return word % (1U << size_bits); }
    [[nodiscard]] std::uint64_t seed_for(Life receiver) const { return mix(word, raw(receiver)); }

    std::uint64_t word;
};

// An address or a key.
struct Note {
    void write(const std::vector<std::byte>& text);
    [[nodiscard]] std::vector<std::byte> read() const;

    std::size_t size;
    std::array<std::byte, 1024> bytes;
};

struct Plot {
    std::atomic<Life> holder;

    // The label of the message on which the owner is to check the plot. Until it has, the plot may
    // differ from the mirror, and nobody claims it.
    std::atomic<std::uint64_t> audit;
};

// The owner writes this only while it holds every plot, and others read it only while they hold
// one.
struct WindowCard {
    std::array<Plot, plot_count> plots;
    Life owner;
    std::uint64_t edition;
    unsigned plots_in_use;  // The largest is often left out, for it takes long to fill.
    std::uint64_t address;
    Note key;
    std::array<std::byte, window_size> mirror;  // What the window must hold.
};

struct PortCard {
    std::atomic<Life> life;  // Whose address follows; none while it is being written.
    Note address;
    std::array<WindowCard, memory_count> windows;
};

enum class Order : unsigned { work, exit, exec, close };

struct Footprint {
    std::size_t resident_bytes;
    std::size_t heap_bytes;
    std::size_t descriptors;
    std::size_t mappings;
};

struct Seat {
    std::atomic<Order> order;
    std::atomic<Life> last_gone;  // Set before the process does anything that its peers may notice.
    std::atomic<Life> last_ended;  // Set once it has been reaped.
    std::atomic<Clock::time_point> heartbeat;
    std::atomic<Clock::time_point> resumed_at;
    PerLife<std::atomic<Clock::time_point>> killed_at;

    std::atomic<unsigned> quiet_for_census;
    std::atomic<unsigned> counted_for_census;
    Footprint footprint;

    std::array<PortCard, api_count> ports;
};

struct Tally {
    std::atomic<std::uint64_t> operations;
    std::atomic<std::uint64_t> bytes;
    std::atomic<std::uint64_t> failed_operations;
    std::atomic<std::uint64_t> audits;
    std::atomic<std::uint64_t> windows;
    std::atomic<std::uint64_t> connections;
    std::atomic<std::uint64_t> losses;
    std::array<std::atomic<std::uint64_t>, 30'000> kills_noticed_by_millisecond;
};

struct Board {
    [[nodiscard]] Seat& seat(Life life) { return seats[seat_of(life)]; }
    [[nodiscard]] bool has_gone(Life life) { return seat(life).last_gone >= life; }
    [[nodiscard]] bool has_ended(Life life) { return seat(life).last_ended >= life; }
    [[nodiscard]] PortCard& port(unsigned seat, Api api) { return seats[seat].ports[raw(api)]; }
    [[nodiscard]] Tally& tally(Api api) { return tallies[raw(api)]; }

    std::atomic<bool> has_fault;
    std::atomic<unsigned> census;  // The number of the one under way, or 0.
    std::array<Tally, api_count> tallies;
    std::array<Seat, max_seats> seats;
};

// All zero at first. The supervisor's first call maps it, for its children too.
Board& board();

// Takes the board out of this process's resident memory.
void page_out_board();

// Fails the run and ends this worker, even from a callback.
[[noreturn]] void fault(const std::string& what);

// Fails the run if something that began then is still not over.
void check_patience(Clock::time_point since, const char* what, Api api, Life peer);

}  // namespace zipc::soak
