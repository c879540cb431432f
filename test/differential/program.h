#pragma once

#include "support/user_memory.h"

#include <chrono>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

// A program for a few processes that uses UCP only as its API, or a real MPI, does. Its steps run
// one after the other. Each sets up what it needs, so any may be left out.

namespace zipc::test::differential {

using Rank = unsigned;
inline constexpr Rank max_ranks = 4;
inline constexpr std::size_t max_steps = 48;

// Each rank has a few regions of memory, which last from step to step.
inline constexpr unsigned regions_per_rank = 2;
inline constexpr std::size_t region_size = 2 * MiB;
inline constexpr std::size_t page = 4 * KiB;

enum class Allocator { malloc, ucx, ucx_at_fixed_address };
using MemoryKind = std::variant<Allocator, MemorySource>;

struct Place {
    Rank rank;
    unsigned region;
    std::size_t offset;
};

struct Message {
    enum class Api { tag, synchronous_tag, scattered_tag, active };

    Place from;
    Place to;
    std::size_t length;
    Api api;
    bool is_unexpected;  // It has been sent before its receive is posted.
    bool has_handles;
    unsigned repeats;
};

// A receive that is cancelled while its message may or may not have been matched.
struct CancelledReceive {
    Place from;
    Place to;
    std::size_t length;
    unsigned polls_before_cancelling;
};

struct Access {
    enum class Verb { put, get, add, fetch_and_add, swap, compare_and_swap, fence, flush };

    Verb verb;
    std::size_t offset = 0;
    std::size_t length = 0;
    unsigned window = 0;  // Whose key it uses. As with Open MPI, that need not hold the bytes.
};

// The target shares a region as windows that touch, and the initiator accesses it.
struct OneSided {
    static constexpr std::size_t max_windows = 3;

    Place local;
    Place remote;
    std::vector<std::size_t> window_ends;
    std::vector<Access> accesses;
};

// All other ranks add to one word at once.
struct Contention {
    Place word;
    unsigned additions;
};

// One side closes its endpoint by force during a long message, and then reuses its buffer.
struct ForcedClose {
    Rank sender;
    Rank receiver;
    bool sender_closes;
    MemoryKind kind;
    std::size_t length;
    bool has_handles;
    std::chrono::microseconds delay;
};

struct Reallocation {
    Place region;
    MemoryKind kind;
};

// Other memory takes the place of some pages.
struct Remapping {
    enum class Way { mmap, mremap, discard };

    Place start;
    std::size_t length;
    MemorySource source;
    Way way;
};

// The child lives until the rank forks again.
struct Fork {
    Rank rank;
};

using Step = std::variant<Message, CancelledReceive, OneSided, Contention, ForcedClose,
                          Reallocation, Remapping, Fork>;

struct Program {
    Rank ranks = 2;
    bool handles_peer_failure = false;
    bool has_nic = false;
    bool forbids_the_kernel_path = false;
    bool has_older_kernel = false;
    bool selects_only_zipc = false;
    std::vector<std::pair<std::string, std::string>> settings;  // For stock and zipc alike.
    std::vector<MemoryKind> first_kinds;                        // Of the regions, rank by rank.
    std::vector<Step> steps;
};

Program generate(std::uint64_t seed);

std::string surroundings_of(const Program& program);

// A line for the surroundings, and one for each step.
std::string to_text(const Program& program);

}  // namespace zipc::test::differential
