#include "tools/stat/stat.h"

#include "tools/common/units.h"

#include <iomanip>
#include <sstream>

namespace zipc::tool {
namespace {

constexpr int label_width = 22;
constexpr int cell_width = 11;

void write_heading(std::ostream& text, const std::string& label)
{
    text << std::left << std::setw(label_width) << label << std::right;
    for (const char* head : {"mapped", "kernel", "served", "GPU", "messages", "atomics"}) {
        text << std::setw(cell_width) << head;
    }
    text << '\n';
}

// value_of(name) gives a counter's amount.
template <typename ValueOf>
void write_row(std::ostream& text, const std::string& label, const ValueOf& value_of)
{
    text << std::left << std::setw(label_width) << label << std::right;
    for (const double bytes :
         {value_of("mapped_bytes"), value_of("kernel_bytes"), value_of("served_bytes"),
          value_of("cuda_put_bytes") + value_of("cuda_get_bytes"), value_of("am_bytes")}) {
        text << std::setw(cell_width) << as_size(bytes);
    }
    text << std::setw(cell_width) << static_cast<std::uint64_t>(value_of("atomics")) << '\n';
}

auto amounts_in(const Readings& readings)
{
    return [&readings](const char* name) { return static_cast<double>(readings[name]); };
}

}  // namespace

std::string as_text(const Snapshot& snapshot, const std::optional<Snapshot>& earlier)
{
    const Readings& all = snapshot.counters;
    std::ostringstream text;
    text << (earlier ? "\n" : "");
    write_heading(text, "From pid " + std::to_string(snapshot.pid));
    for (const auto& [id, peer] : snapshot.peers) {
        write_row(text, peer.pid != 0 ? "to pid " + std::to_string(peer.pid) : "to " + id,
                  amounts_in(peer.counters));
    }
    write_row(text, "in all", amounts_in(all));
    if (earlier) {
        const std::chrono::duration<double> elapsed = snapshot.taken - earlier->taken;
        write_row(text, "each second", [&](const char* name) {
            return static_cast<double>(all[name] - earlier->counters[name]) / elapsed.count();
        });
    }
    text << "Cache: " << all["cache_regions"] << " mappings of "
         << as_size(static_cast<double>(all["cache_bytes"])) << "; " << all["cache_hits"]
         << " hits, " << all["cache_misses"] << " misses, " << all["cache_evictions"]
         << " evictions\n"
         << "Refused operations: " << all["refused_operations"] << '\n'
         << "Fall-backs:" << (snapshot.fallbacks.empty() ? " none\n" : "\n");
    for (const std::string& reason : snapshot.fallbacks) {
        text << "  " << reason << '\n';
    }
    return text.str();
}

std::string as_text(const std::vector<ListedProcess>& processes)
{
    std::ostringstream text;
    write_heading(text, "Process");
    for (const auto& [program, snapshot] : processes) {
        write_row(text, (std::to_string(snapshot.pid) + ' ' + program).substr(0, label_width),
                  amounts_in(snapshot.counters));
    }
    return text.str();
}

}  // namespace zipc::tool
