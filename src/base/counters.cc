#include "base/counters.h"

#include "base/fork.h"
#include "base/shared_heap.h"

#include <map>
#include <mutex>

namespace zipc {
namespace {

using Tally = std::array<std::uint64_t, static_cast<std::size_t>(Counter::end)>;

struct Registry {
    std::mutex mutex;
    std::map<const Counters*, std::optional<PeerName>> live;
    Tally of_the_departed{};
};

void add_to(Tally& tally, const Counters& counters) noexcept
{
    for (std::size_t index = 0; index < tally.size(); ++index) {
        tally[index] += counters.get(Counter{index});
    }
}

Tally tally_of_all()
{
    auto& registry = per_process<Registry>();
    const std::lock_guard lock(registry.mutex);
    Tally tally = registry.of_the_departed;
    for (const auto& [counters, peer] : registry.live) {
        add_to(tally, *counters);
    }
    return tally;
}

std::vector<Reading> readings_of(const Tally& tally)
{
    std::vector<Reading> readings;
    // Users' scripts read these names: add to them, but never rename one.
    const auto field = [&](const char* name, auto... parts) {
        readings.push_back({name, (tally[raw(parts)] + ...)});
    };
    field("put_bytes", Counter::mapped_put_bytes, Counter::kernel_put_bytes,
          Counter::served_put_bytes);
    field("get_bytes", Counter::mapped_get_bytes, Counter::kernel_get_bytes,
          Counter::served_get_bytes);
    field("mapped_bytes", Counter::mapped_put_bytes, Counter::mapped_get_bytes);
    field("kernel_bytes", Counter::kernel_put_bytes, Counter::kernel_get_bytes);
    field("served_bytes", Counter::served_put_bytes, Counter::served_get_bytes);
    field("kernel_calls", Counter::kernel_calls);
    field("batches", Counter::batches);
    field("am_bytes", Counter::am_bytes);
    field("am_received_bytes", Counter::am_received_bytes);
    field("atomics", Counter::mapped_atomics, Counter::served_atomics);
    field("served_atomics", Counter::served_atomics);
    field("service_wakeups", Counter::service_wakeups);
    field("cuda_put_bytes", Counter::cuda_put_bytes);
    field("cuda_get_bytes", Counter::cuda_get_bytes);
    field("cuda_batches", Counter::cuda_batches);
    field("cache_regions", Counter::cache_regions);
    field("cache_bytes", Counter::cache_bytes);
    field("cache_hits", Counter::cache_hits);
    field("cache_misses", Counter::cache_misses);
    field("cache_evictions", Counter::cache_evictions);
    field("cache_invalidations", Counter::cache_invalidations);
    field("split_copies", Counter::split_copies);
    field("helper_bytes", Counter::helper_bytes);
    field("owner_bytes", Counter::owner_bytes);
    field("refused_operations", Counter::refused_operations);
    field("cuda_staged_bytes", Counter::cuda_staged_bytes);
    return readings;
}

}  // namespace

Counters::Counters(std::optional<PeerName> peer)
{
    auto& registry = per_process<Registry>();
    const std::lock_guard lock(registry.mutex);
    registry.live.emplace(this, peer);
}

Counters::~Counters()
{
    auto& registry = per_process<Registry>();
    const std::lock_guard lock(registry.mutex);
    registry.live.erase(this);
    add_to(registry.of_the_departed, *this);
}

std::uint64_t total(Counter counter)
{
    return tally_of_all()[raw(counter)];
}

std::vector<Reading> total_readings()
{
    std::vector<Reading> readings = readings_of(tally_of_all());
    const HeapUsage heap = SharedHeap::loaded() ? SharedHeap::loaded()->usage() : HeapUsage{};
    readings.insert(readings.end(), {{"heap_bytes", heap.shared_bytes},
                                     {"heap_peak_bytes", heap.peak_shared_bytes},
                                     {"heap_unshared_bytes", heap.unshared_bytes}});
    return readings;
}

std::vector<PeerReadings> readings_by_peer()
{
    std::map<ProcessId, std::pair<PeerName, Tally>> tallies;
    auto& registry = per_process<Registry>();
    std::unique_lock lock(registry.mutex);
    for (const auto& [counters, peer] : registry.live) {
        if (peer) {
            tallies[peer->id].first = *peer;
            add_to(tallies[peer->id].second, *counters);
        }
    }
    lock.unlock();
    std::vector<PeerReadings> all;
    all.reserve(tallies.size());
    for (const auto& [id, entry] : tallies) {
        all.push_back({entry.first, readings_of(entry.second)});
    }
    return all;
}

}  // namespace zipc
