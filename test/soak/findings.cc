#include "findings.h"

#include <iostream>
#include <numeric>

namespace zipc::soak {
namespace {

struct Measure {
    std::size_t Footprint::*value;
    const char* name;
    std::size_t unit;
    std::size_t allowance;  // For UCP's pools, which grow to their busiest moment and stay so.
};

constexpr std::array<Measure, 4> measures{{
    {&Footprint::resident_bytes, "KiB resident", KiB, 8 * MiB},
    {&Footprint::heap_bytes, "KiB of heap", KiB, 8 * MiB},
    {&Footprint::descriptors, "descriptors", 1, 2},
    {&Footprint::mappings, "mappings", 1, 16},
}};

void report_delays(const Totals& totals)
{
    const auto& counts = totals.kills_noticed_by_millisecond;
    const std::uint64_t total = std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
    const auto percentile = [&](std::uint64_t percent) {
        std::size_t milliseconds = 0;
        for (std::uint64_t seen = 0; 100 * seen < percent * total;) {
            seen += counts[milliseconds++];
        }
        return milliseconds;
    };
    std::cout << "  from kill to error handler, " << total << " times: median " << percentile(50)
              << " ms, p99 " << percentile(99) << " ms, max " << percentile(100) << " ms\n";
}

}  // namespace

void Growth::take_from_shared(unsigned census)
{
    constexpr unsigned warm_up = 3;
    std::string grown;
    for (const Measure& measure : measures) {
        std::cout << "; ";
        for (unsigned rank = 0; rank < survivor_count; ++rank) {
            const std::size_t now = shared().ranks[rank].footprint.*measure.value;
            std::size_t& warm = warm_[rank].*measure.value;
            std::cout << (rank == 0 ? "" : "/") << now / measure.unit;
            if (census <= warm_up) {
                warm = std::max(warm, now);
            } else if (now > warm + measure.allowance) {
                grown = "survivor " + std::to_string(rank) + " has grown from " +
                        std::to_string(warm / measure.unit) + " to " +
                        std::to_string(now / measure.unit) + ' ' + measure.name;
            }
        }
        std::cout << ' ' << measure.name;
    }
    std::cout << std::endl;
    if (!grown.empty()) {
        throw std::runtime_error(grown);
    }
}

void report_work(Api api)
{
    const Totals& totals = shared().totals(api);
    std::cout << name_of(api) << ": " << totals.operations << " operations of "
              << totals.bytes / MiB << " MiB, and " << totals.failed_operations
              << " cut short by a departure\n  " << totals.audits << " audits of " << totals.windows
              << " windows; " << totals.connections << " endpoints, " << totals.losses << " lost\n";
    report_delays(totals);
    if (totals.operations == 0 || totals.audits == 0) {
        throw std::runtime_error(std::string("nothing was checked through ") + name_of(api));
    }
}

void report_paths(const test::CounterValues& counters)
{
    const auto count = [&](const char* name) {
        return counters.count(name) == 0 ? 0 : counters.at(name);
    };
    std::cout << "zipc's counters, in the workers that exited:\n";
    for (const char* name : {"mapped_bytes", "kernel_bytes", "served_bytes", "am_bytes", "atomics",
                             "served_atomics", "batches", "owner_bytes", "helper_bytes"}) {
        std::cout << "  " << name << ' ' << count(name) << '\n';
    }
    for (const char* name : {"mapped_bytes", "kernel_bytes", "served_bytes", "am_bytes"}) {
        if (count(name) == 0) {
            throw std::runtime_error(std::string("zipc's ") + name + " is 0");
        }
    }
}

}  // namespace zipc::soak
