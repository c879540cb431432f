#include "base/counters.h"

#include "base/fork.h"

#include <mutex>
#include <set>

namespace zipc {
namespace {

constexpr std::size_t counter_count = static_cast<std::size_t>(Counter::end);

struct Registry {
    std::mutex mutex;
    std::set<const Counters*> live;
    std::array<std::uint64_t, counter_count> of_the_departed{};
};

}  // namespace

Counters::Counters()
{
    auto& registry = per_process<Registry>();
    const std::lock_guard lock(registry.mutex);
    registry.live.insert(this);
}

Counters::~Counters()
{
    auto& registry = per_process<Registry>();
    const std::lock_guard lock(registry.mutex);
    registry.live.erase(this);
    for (std::size_t index = 0; index < counter_count; ++index) {
        registry.of_the_departed[index] += get(Counter{index});
    }
}

std::uint64_t total(Counter counter)
{
    auto& registry = per_process<Registry>();
    const std::lock_guard lock(registry.mutex);
    std::uint64_t sum = registry.of_the_departed[static_cast<std::size_t>(counter)];
    for (const Counters* counters : registry.live) {
        sum += counters->get(counter);
    }
    return sum;
}

std::string counters_as_json()
{
    std::string json;
    // Users' scripts read these names: add to them, but never rename one.
    const auto field = [&json](const char* name, auto... parts) {
        json += json.empty() ? "{\"" : ", \"";
        json += name;
        json += "\": " + std::to_string((total(parts) + ...));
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
    field("cache_hits", Counter::cache_hits);
    field("cache_misses", Counter::cache_misses);
    field("cache_evictions", Counter::cache_evictions);
    field("cache_invalidations", Counter::cache_invalidations);
    field("split_copies", Counter::split_copies);
    field("helper_bytes", Counter::helper_bytes);
    field("owner_bytes", Counter::owner_bytes);
    field("refused_operations", Counter::refused_operations);
    return json + "}\n";
}

}  // namespace zipc
