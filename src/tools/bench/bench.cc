#include "tools/bench/bench.h"

#include "base/ids.h"
#include "tools/common/units.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <sstream>

namespace zipc::tool {
namespace {

constexpr std::array contenders{"zipc,self", "sm,self", "posix,self"};

using Round = std::vector<Timing>;

std::string describe_machine()
{
    cpu_set_t cores;
    if (::sched_getaffinity(0, sizeof(cores), &cores) != 0 || CPU_COUNT(&cores) < 2) {
        throw std::runtime_error("the two processes need a core each; allow this command two");
    }
    const std::string count = std::to_string(CPU_COUNT(&cores)) + " cores";
    std::ifstream processors("/proc/cpuinfo");
    for (std::string line; std::getline(processors, line);) {
        if (line.rfind("model name", 0) == 0) {
            return count + " of" + line.substr(line.find(':') + 1);
        }
    }
    return count;
}

Round run_round(const Trial& trial, const Installation& installation, std::size_t contender)
{
    const bool is_zipc = contender == 0;
    const std::string transports = contenders.at(contender);
    std::vector<Variable> variables =
        is_zipc ? loading_environment(installation) : std::vector<Variable>();
    variables.push_back({"UCX_TLS", transports});
    TrialResult result = run_trial(trial, variables);
    if (!result.passed() || result.timings.size() != trial.operations.size() * trial.sizes.size()) {
        throw std::runtime_error("the run on " + transports + " failed: " +
                                 result.transcript.complaint() + "; see 'zipc doctor'");
    }
    for (const char* counter : {"get_bytes", "put_bytes"}) {
        if ((result.counters[counter] >= trial.sizes.back()) != is_zipc) {
            throw std::runtime_error("in the run on " + transports + ", zipc's " + counter +
                                     " is " + std::to_string(result.counters[counter]) +
                                     ", so UCX went another way; see 'zipc doctor'");
        }
    }
    return std::move(result.timings);
}

using Rounds = std::array<std::vector<Round>, contenders.size()>;

// Of one operation and size, in those of the rounds that ran it at this distance.
std::optional<Timing> median_of(const std::vector<Round>& rounds, std::size_t index,
                                CoreDistance distance)
{
    Round alike;
    for (const Round& round : rounds) {
        if (round[index].distance == distance) {
            alike.push_back(round[index]);
        }
    }
    if (alike.empty()) {
        return std::nullopt;
    }
    Timing median = alike.front();
    for (const auto figure : {&Timing::latency_seconds, &Timing::bytes_per_second}) {
        std::sort(alike.begin(), alike.end(), [figure](const Timing& left, const Timing& right) {
            return left.*figure < right.*figure;
        });
        median.*figure =
            (alike[alike.size() / 2].*figure + alike[(alike.size() - 1) / 2].*figure) / 2;
    }
    return median;
}

// Gives each contender the timings that all of them have.
std::vector<Comparison::Contender> like_with_like(const Rounds& rounds)
{
    std::vector<Comparison::Contender> all(contenders.size());
    for (const CoreDistance distance : {CoreDistance::near, CoreDistance::far}) {
        for (std::size_t index = 0; index < rounds[0][0].size(); ++index) {
            Round medians;
            for (const std::vector<Round>& own : rounds) {
                if (const std::optional<Timing> median = median_of(own, index, distance)) {
                    medians.push_back(*median);
                }
            }
            for (std::size_t at = 0; medians.size() == all.size() && at < all.size(); ++at) {
                all[at].transports = contenders.at(at);
                all[at].timings.push_back(medians[at]);
            }
        }
    }
    return all;
}

void add_round(Rounds& rounds, const Trial& trial, const Installation& installation)
{
    const std::size_t round = rounds[0].size();
    for (std::size_t turn = 0; turn < contenders.size(); ++turn) {
        const std::size_t contender = (round + turn) % contenders.size();  // None is always first.
        std::cerr << ' ' << contenders.at(contender);
        try {
            rounds.at(contender).push_back(run_round(trial, installation, contender));
        } catch (...) {
            std::cerr << '\n';
            throw;
        }
    }
    std::cerr << '\n';
}

}  // namespace

Comparison compare(const BenchOptions& options)
{
    const Installation installation;
    const FoundUcx ucx = FoundUcx::find(options.ucx, installation);
    require_module(ucx, installation);
    Comparison comparison;
    comparison.conditions = "UCX " + ucx.version + ", " + memory_names.at(raw(options.memory)) +
                            " memory, target polling; " + describe_machine() + "; medians of " +
                            std::to_string(options.rounds) + " rounds";

    Trial trial{ucx.libucp, options.memory, {Operation::get, Operation::put}, {}, options.seconds};
    for (std::size_t size = 8; size < options.max_size; size *= 4) {
        trial.sizes.push_back(size);
    }
    trial.sizes.push_back(options.max_size);

    // If the distance keeps changing, it takes more rounds until every size has been compared.
    constexpr unsigned max_extra_rounds = 8;
    const std::size_t rows = trial.operations.size() * trial.sizes.size();
    Rounds rounds;
    for (unsigned round = 1; round <= options.rounds + max_extra_rounds; ++round) {
        std::cerr << "Round " << round << " of " << std::max(round, options.rounds) << ':';
        add_round(rounds, trial, installation);
        comparison.contenders = like_with_like(rounds);
        if (round >= options.rounds &&
            comparison.at_usual_distance().contenders[0].timings.size() == rows) {
            return comparison;
        }
    }
    throw std::runtime_error(
        "the distance between the two cores never held still; try again with more --rounds");
}

Comparison Comparison::at_usual_distance() const
{
    const Round& all = contenders[0].timings;
    const auto is_near = [](const Timing& timing) { return timing.distance == CoreDistance::near; };
    const bool near =
        2 * static_cast<std::size_t>(std::count_if(all.begin(), all.end(), is_near)) >= all.size();
    Comparison part{std::string(near ? "Near" : "Far") + " cores, " + conditions, {}};
    for (const Contender& contender : contenders) {
        part.contenders.push_back({contender.transports, {}});
        std::copy_if(contender.timings.begin(), contender.timings.end(),
                     std::back_inserter(part.contenders.back().timings),
                     [&](const Timing& timing) { return is_near(timing) == near; });
    }
    return part;
}

std::string as_text(const Comparison& comparison)
{
    std::ostringstream text;
    const auto write_row = [&text](const std::vector<std::string>& cells) {
        for (const std::string& cell : cells) {
            text << std::setw(&cell == cells.data() ? 3 : 11) << cell;
        }
        text << '\n';
    };
    const auto ratio = [](double value) { return in_units(value, 1, std::array{"x"}); };

    text << comparison.conditions
         << "\nNear cores share a last-level cache, and far ones do not.\n\n";
    write_row({"", "size", "cores", "latency", "best stock", "speed-up", "bandwidth", "best stock",
               "speed-up"});
    const Round& ours = comparison.contenders.front().timings;
    for (std::size_t index = 0; index < ours.size(); ++index) {
        Timing best = comparison.contenders.back().timings[index];
        for (auto stock = comparison.contenders.begin() + 1; stock != comparison.contenders.end();
             ++stock) {
            best.latency_seconds =
                std::min(best.latency_seconds, stock->timings[index].latency_seconds);
            best.bytes_per_second =
                std::max(best.bytes_per_second, stock->timings[index].bytes_per_second);
        }
        const Timing& own = ours[index];
        write_row({operation_names.at(raw(own.operation)), as_size(static_cast<double>(own.size)),
                   distance_names.at(raw(*own.distance)), as_time(own.latency_seconds),
                   as_time(best.latency_seconds), ratio(best.latency_seconds / own.latency_seconds),
                   as_rate(own.bytes_per_second), as_rate(best.bytes_per_second),
                   ratio(own.bytes_per_second / best.bytes_per_second)});
    }
    return text.str();
}

}  // namespace zipc::tool
