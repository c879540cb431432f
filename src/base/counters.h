#pragma once

#include "base/bytes.h"
#include "base/ids.h"

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace zipc {

// The report's names, and its totals, are in counters.cc.
enum class Counter : std::size_t {
    mapped_put_bytes,
    mapped_get_bytes,
    kernel_put_bytes,
    kernel_get_bytes,
    served_put_bytes,
    served_get_bytes,
    kernel_calls,
    am_bytes,
    am_received_bytes,
    mapped_atomics,
    served_atomics,
    service_wakeups,
    batches,
    cuda_put_bytes,
    cuda_get_bytes,
    cuda_batches,
    cuda_staged_bytes,
    cache_hits,
    cache_misses,
    cache_evictions,
    cache_invalidations,
    cache_regions,  // These two are levels.
    cache_bytes,
    split_copies,
    helper_bytes,
    owner_bytes,
    refused_operations,
    end
};

struct PeerName {
    ProcessId id;
    pid_t pid;  // 0 if it is in another PID namespace.
};

// One writer's share of the process's counters: counting takes no locked instruction. What it
// counted stays in the totals after it is gone.
class alignas(cache_line) Counters {
public:
    // With a peer, it counts what goes to that one.
    explicit Counters(std::optional<PeerName> peer = std::nullopt);
    Counters(const Counters&) = delete;
    Counters& operator=(const Counters&) = delete;
    ~Counters();

    void add(Counter counter, std::uint64_t amount = 1) noexcept
    {
        set(counter, get(counter) + amount);
    }

    void set(Counter counter, std::uint64_t value) noexcept
    {
        values_[static_cast<std::size_t>(counter)].store(value, std::memory_order_relaxed);
    }

    [[nodiscard]] std::uint64_t get(Counter counter) const noexcept
    {
        return values_[static_cast<std::size_t>(counter)].load(std::memory_order_relaxed);
    }

private:
    std::array<std::atomic<std::uint64_t>, static_cast<std::size_t>(Counter::end)> values_{};
};

// The sum over this process's Counters, past and present.
std::uint64_t total(Counter counter);

// A counter as users know it, which may be the sum of several.
struct Reading {
    const char* name;
    std::uint64_t value;
};

struct PeerReadings {
    PeerName peer;
    std::vector<Reading> readings;
};

// Always the same names, in the same order.
std::vector<Reading> total_readings();

// For each peer that some Counters is for now.
std::vector<PeerReadings> readings_by_peer();

}  // namespace zipc
