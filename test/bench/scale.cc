// What one more window or connection costs, through UCT and within 1,024 descriptors. Prints one
// "name value" line for each figure. Times are nanoseconds of CPU time, over all threads.
//   scale registered|allocated WINDOWS   one process's live windows, each read once by another
//   scale peers PROCESSES                an all-to-all, with a message and a get for each endpoint

#include "support/observe.h"
#include "support/pattern.h"
#include "support/uct_session.h"

#include <sys/resource.h>

#include <ctime>
#include <iostream>
#include <numeric>
#include <optional>
#include <random>

namespace {

using namespace zipc;
using namespace zipc::test;
using Wires = std::vector<Wire>;

constexpr std::size_t window_size = 4 * KiB;

double cpu_nanoseconds()
{
    timespec now{};
    ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) * 1e9 + static_cast<double>(now.tv_nsec);
}

double resident()
{
    return static_cast<double>(resident_bytes());
}

void print_share(const char* name, double total, std::size_t count)
{
    std::cout << name << ' ' << total / static_cast<double>(count) << std::endl;
}

template <typename Step>
void print_time_of_each(const char* name, const std::vector<std::size_t>& indices, const Step& step)
{
    const double start = cpu_nanoseconds();
    std::for_each(indices.begin(), indices.end(), step);
    print_share(name, cpu_nanoseconds() - start, indices.size());
}

std::vector<std::size_t> in_order(std::size_t count)
{
    std::vector<std::size_t> indices(count);
    std::iota(indices.begin(), indices.end(), 0);
    return indices;
}

// In order, a search of a list would find each at once.
std::vector<std::size_t> shuffled(std::vector<std::size_t> indices)
{
    std::shuffle(indices.begin(), indices.end(), std::mt19937(indices.size()));
    return indices;
}

void check_bytes(bool are_right)
{
    if (!are_right) {
        throw std::runtime_error("wrong bytes");
    }
}

// Its own tables are resident before the first reading, and the windows' bytes are left out.
void own_windows(const Wire& wire, Backing backing, std::size_t count)
{
    UctSession session;
    session.pair_up(wire);
    const auto indices = in_order(count);
    const bool allocates = backing == Backing::allocated;
    Blob heap(allocates ? 0 : count * window_size);
    std::vector<std::optional<UctWindow>> windows(count);
    std::vector<Offer> offers(count, UctWindow(session, backing, window_size).offer());

    const double before = resident() + static_cast<double>(allocates ? count * window_size : 0);
    print_time_of_each("create", indices, [&](std::size_t index) {
        if (allocates) {
            windows[index].emplace(session, backing, window_size);
        } else {
            windows[index].emplace(session, all_of(heap).slice(index * window_size, window_size));
        }
    });
    print_time_of_each("pack", indices,
                       [&](std::size_t index) { offers[index] = windows[index]->offer(); });
    for (const std::size_t index : indices) {
        fill(windows[index]->bytes(), index);
        offers[index].send(wire);
    }
    wire.meet();
    print_share("owner_bytes", resident() - before, count);
    print_time_of_each("release", shuffled(indices),
                       [&](std::size_t index) { windows[index].reset(); });
    wire.meet();
}

void read_windows(const Wire& wire, std::size_t count)
{
    UctSession session;
    uct_ep_h ep = session.pair_up(wire);
    const auto indices = in_order(count);
    std::vector<std::optional<UctRemote>> remotes(count);
    std::vector<Offer> offers(count);
    std::generate(offers.begin(), offers.end(), [&] { return Offer::receive(wire); });

    const double before = resident();
    print_time_of_each("unpack", indices, [&](std::size_t index) {
        remotes[index].emplace(session, ep, offers[index]);
    });
    print_time_of_each("get", indices, [&](std::size_t index) {
        check_bytes(remotes[index]->holds_pattern(window_size, index));
    });
    print_share("initiator_bytes", resident() - before, count);
    print_time_of_each("release_key", shuffled(indices),
                       [&](std::size_t index) { remotes[index].reset(); });
    wire.meet();
    wire.meet();
}

Job windows(Backing backing, std::size_t count)
{
    Job job;
    job.spokes = 1;
    job.hub = [=](const Wires& wires) { read_windows(wires[0], count); };
    job.spoke = [=](const Wire& wire, std::size_t) { own_windows(wire, backing, count); };
    return job;
}

// Every process sleeps between the phases, so none spins while it waits for another's turn.
void be_one_of_all(const Wire& wire, std::size_t self, std::size_t count)
{
    std::optional<UctSession> own(std::in_place);
    UctSession& session = *own;
    std::optional<UctWindow> window(std::in_place, session, Backing::allocated, window_size);
    fill(window->bytes(), self);
    wire.send(session.address().device);
    wire.send(session.address().iface);
    window->offer().send(wire);
    std::vector<std::pair<UctAddress, Offer>> peers;
    for (std::size_t index = 0; index < count; ++index) {
        UctAddress address{wire.receive(), wire.receive()};
        peers.emplace_back(std::move(address), Offer::receive(wire));
    }

    std::size_t received = 0;
    session.on_message = [&](Bytes message) {
        check_bytes(message.size == cache_line && holds(message, self));
        ++received;
    };
    const auto phase = [&](const auto& body) {
        const double start = cpu_nanoseconds();
        wire.meet();
        body();
        wire.meet();
        wire.send_value(cpu_nanoseconds() - start);
    };
    std::vector<uct_ep_h> endpoints(count);
    const auto for_each_peer = [&](const auto& visit) {
        for (std::size_t distance = 1; distance < count; ++distance) {
            visit((self + distance) % count);
        }
    };
    const double before = resident();
    phase([&] {
        for_each_peer([&](auto peer) { endpoints[peer] = session.connect(peers[peer].first); });
    });
    phase([&] {
        for_each_peer([&](std::size_t peer) {
            const UctRemote remote(session, endpoints[peer], peers[peer].second);
            check_bytes(remote.holds_pattern(window_size, peer));
            Blob message = pattern(cache_line, peer);
            must(send_message(endpoints[peer], all_of(message), Layout::bcopy));
        });
        wire.meet();
        session.progress_until([&] { return received == count - 1; });
    });
    wire.send_value(resident() - before);
    phase([&] {
        window.reset();
        own.reset();
    });
}

void lead_all(const Wires& wires)
{
    constexpr std::size_t blobs_per_process = 4;
    std::vector<Blob> directory;
    for (const Wire& wire : wires) {
        std::generate_n(std::back_inserter(directory), blobs_per_process,
                        [&] { return wire.receive(); });
    }
    for (const Wire& wire : wires) {
        for (const Blob& blob : directory) {
            wire.send(blob);
        }
    }
    const auto print_sum = [&](const char* name, unsigned barriers_before) {
        for (; barriers_before != 0; --barriers_before) {
            std::for_each(wires.begin(), wires.end(), std::mem_fn(&Wire::wait));
            std::for_each(wires.begin(), wires.end(), std::mem_fn(&Wire::signal));
        }
        double sum = 0;
        for (const Wire& wire : wires) {
            sum += wire.receive_value<double>();
        }
        print_share(name, sum, wires.size() * (wires.size() - 1));
    };
    print_sum("connect", 2);
    print_sum("use", 3);
    print_sum("connection_bytes", 0);
    print_sum("close", 2);
}

Job all_to_all(std::size_t count)
{
    Job job;
    job.spokes = count;
    job.deadline = std::chrono::minutes(5);
    job.hub = lead_all;
    job.spoke = [=](const Wire& wire, std::size_t self) { be_one_of_all(wire, self, count); };
    return job;
}

Job job_for(const std::vector<std::string>& words)
{
    const std::size_t count = words.size() == 3 ? std::strtoul(words[2].c_str(), nullptr, 10) : 0;
    if (count >= 2 && (words[1] == "registered" || words[1] == "allocated")) {
        return windows(words[1] == "allocated" ? Backing::allocated : Backing::registered, count);
    }
    if (count >= 2 && words[1] == "peers") {
        return all_to_all(count);
    }
    throw std::runtime_error("usage: scale registered|allocated|peers COUNT, which is at least 2");
}

}  // namespace

int main(int count, char** words)
{
    try {
        constexpr rlimit descriptors{1024, 1024};
        ::setrlimit(RLIMIT_NOFILE, &descriptors);
        const std::string faults = job_for({words, words + count}).run();
        if (!faults.empty()) {
            throw std::runtime_error(faults);
        }
    } catch (const std::exception& error) {
        std::cerr << "scale: " << error.what() << '\n';
        return 1;
    }
}
