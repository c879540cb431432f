#pragma once

#include "base/bytes.h"

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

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
    cache_hits,
    cache_misses,
    cache_evictions,
    cache_invalidations,
    split_copies,
    helper_bytes,
    owner_bytes,
    refused_operations,
    end
};

// One writer's share of the process's counters: counting takes no locked instruction. What it
// counted stays in the totals after it is gone.
class alignas(cache_line) Counters {
public:
    Counters();
    Counters(const Counters&) = delete;
    Counters& operator=(const Counters&) = delete;
    ~Counters();

    void add(Counter counter, std::uint64_t amount = 1) noexcept
    {
        auto& value = values_[static_cast<std::size_t>(counter)];
        value.store(value.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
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

// Every total, as one flat JSON object.
std::string counters_as_json();

}  // namespace zipc
