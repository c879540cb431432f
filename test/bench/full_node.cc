// What a process pays on a node with a rank on every core, through UCP and within 1,024
// descriptors. Prints one "name value" line for each figure.
//   full-node all-to-all PROCESSES MESSAGES CONTEXTS   each sends that many to every other
//   full-node senders SENDERS                          an empty progress just after all have sent

#include "support/observe.h"
#include "support/pattern.h"
#include "support/ucp_session.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <ctime>
#include <deque>
#include <iostream>

namespace {

using namespace zipc;
using namespace zipc::test;
using Wires = std::vector<Wire>;
using Clock = std::chrono::steady_clock;

constexpr std::size_t message_size = 2000;

// A worker that counts the messages that reach it. Active messages need no buffers at the receiver,
// so the memory that is measured is the transport's.
class Rank {
public:
    Rank() : session_(UCS_THREAD_MODE_SINGLE, UCP_FEATURE_AM)
    {
        ucp_am_handler_param_t handler{};
        handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                             UCP_AM_HANDLER_PARAM_FIELD_ARG;
        handler.arg = this;
        handler.cb = [](void* self, const void*, std::size_t, void* data, std::size_t length,
                        const ucp_am_recv_param_t*) {
            auto& rank = *static_cast<Rank*>(self);
            rank.has_wrong_bytes_ |= std::memcmp(data, rank.message_.data(), length) != 0;
            ++rank.received_;
            return UCS_OK;
        };
        must(ucp_worker_set_am_recv_handler(session_.worker, &handler));
    }

    [[nodiscard]] const UcpSession& session() const { return session_; }
    void connect(const Blob& address) { endpoints_.push_back(session_.connect(address)); }

    void send_to_all(std::size_t size)
    {
        ucp_request_param_t eager{};
        eager.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        eager.flags = UCP_AM_SEND_FLAG_EAGER;
        requests_.clear();
        for (ucp_ep_h ep : endpoints_) {
            requests_.push_back(ucp_am_send_nbx(ep, 0, nullptr, 0, message_.data(), size, &eager));
        }
        for (ucs_status_ptr_t request : requests_) {
            poll_until([&] {
                return !UCS_PTR_IS_PTR(request) ||
                       ucp_request_check_status(request) != UCS_INPROGRESS;
            });
            must(session_.finish(request));
        }
    }

    void receive(std::size_t count)
    {
        poll_until([&] { return received_ >= count; });
        received_ -= count;
        if (has_wrong_bytes_) {
            throw std::runtime_error("wrong bytes");
        }
    }

private:
    // It yields when idle, as an MPI does with more ranks than cores.
    template <typename Condition>
    void poll_until(const Condition& is_met) const
    {
        while (!is_met()) {
            if (ucp_worker_progress(session_.worker) == 0) {
                ::sched_yield();
            }
        }
    }

    const UcpSession session_;
    const Blob message_ = pattern(message_size, 1);
    std::vector<ucp_ep_h> endpoints_;
    std::vector<ucs_status_ptr_t> requests_;
    std::size_t received_ = 0;
    bool has_wrong_bytes_ = false;
};

double seconds_since(Clock::time_point start)
{
    return std::chrono::duration<double>(Clock::now() - start).count();
}

void release(const Wires& wires)
{
    std::for_each(wires.begin(), wires.end(), std::mem_fn(&Wire::signal));
}

void gather(const Wires& wires)
{
    std::for_each(wires.begin(), wires.end(), std::mem_fn(&Wire::wait));
}

struct AllToAll {
    void play(const Wire& wire, std::size_t self) const
    {
        std::deque<Rank> ranks(contexts);
        std::vector<Blob> addresses;
        for (const Rank& rank : ranks) {
            wire.send(rank.session().address());
        }
        std::generate_n(std::back_inserter(addresses), processes * contexts,
                        [&] { return wire.receive(); });
        wire.meet();
        for (std::size_t context = 0; context < contexts; ++context) {
            for (std::size_t distance = 1; distance < processes; ++distance) {
                ranks[context].connect(
                    addresses[(self + distance) % processes * contexts + context]);
            }
            ranks[context].send_to_all(8);
            ranks[context].receive(processes - 1);
        }
        wire.meet();
        const std::clock_t start = std::clock();
        for (std::size_t sent = 0; sent < messages; ++sent) {
            ranks[0].send_to_all(message_size);
        }
        ranks[0].receive(messages * (processes - 1));
        const auto cpu = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
        wire.meet();
        wire.send_value(std::array{static_cast<double>(proportional_bytes()),
                                   static_cast<double>(count_descriptors()), cpu});
        wire.wait();
    }

    void lead(const Wires& wires) const
    {
        std::vector<Blob> addresses;
        for (const Wire& wire : wires) {
            std::generate_n(std::back_inserter(addresses), contexts,
                            [&] { return wire.receive(); });
        }
        for (const Wire& wire : wires) {
            std::for_each(addresses.begin(), addresses.end(),
                          [&](const Blob& each) { wire.send(each); });
        }
        gather(wires);
        const auto start = Clock::now();
        release(wires);
        gather(wires);
        std::cout << "connect_seconds " << seconds_since(start) << '\n';
        release(wires);
        gather(wires);
        release(wires);
        std::array<double, 3> sums{};
        for (const Wire& wire : wires) {
            const auto figures = wire.receive_value<std::array<double, 3>>();
            std::transform(sums.begin(), sums.end(), figures.begin(), sums.begin(), std::plus());
        }
        const auto count = static_cast<double>(processes);
        std::cout << "memory_bytes " << sums[0] / count << "\ndescriptors " << sums[1] / count
                  << "\nmessage_cpu_seconds "
                  << sums[2] / (count * (count - 1) * static_cast<double>(messages)) << std::endl;
        release(wires);
    }

    std::size_t processes;
    std::size_t messages;
    std::size_t contexts;
};

// The polls are few, so that they end before any sender could count as idle.
Job senders(std::size_t count)
{
    constexpr unsigned rounds = 15;
    constexpr unsigned polls = 2000;
    Job job;
    job.spokes = count;
    job.spoke = [](const Wire& wire, std::size_t) {
        Rank rank;
        rank.connect(wire.receive());
        for (unsigned round = 0; round < rounds; ++round) {
            rank.send_to_all(8);
            wire.meet();
        }
    };
    job.hub = [count](const Wires& wires) {
        Rank rank;
        std::for_each(wires.begin(), wires.end(),
                      [&](const Wire& wire) { wire.send(rank.session().address()); });
        std::array<double, rounds> times{};
        for (double& time : times) {
            rank.receive(count);
            gather(wires);
            const auto start = Clock::now();
            for (unsigned poll = 0; poll < polls; ++poll) {
                ucp_worker_progress(rank.session().worker);
            }
            time = seconds_since(start) / polls;
            release(wires);
        }
        std::sort(times.begin(), times.end());
        std::cout << "progress_seconds " << times[rounds / 2] << std::endl;
    };
    return job;
}

Job job_for(const std::vector<std::string>& words)
{
    if (words.size() == 3 && words[1] == "senders") {
        return senders(std::stoul(words[2]));
    }
    if (words.size() != 5 || words[1] != "all-to-all") {
        throw std::runtime_error(
            "usage: full-node all-to-all PROCESSES MESSAGES CONTEXTS | senders N");
    }
    const AllToAll load{std::stoul(words[2]), std::stoul(words[3]), std::stoul(words[4])};
    Job job;
    job.spokes = load.processes;
    job.hub = [load](const Wires& wires) { load.lead(wires); };
    job.spoke = [load](const Wire& wire, std::size_t self) { load.play(wire, self); };
    return job;
}

}  // namespace

int main(int count, char** words)
{
    try {
        constexpr rlimit descriptors{1024, 1024};
        ::setrlimit(RLIMIT_NOFILE, &descriptors);
        Job job = job_for({words, words + count});
        job.deadline = std::chrono::minutes(5);
        if (const std::string faults = job.run(); !faults.empty()) {
            throw std::runtime_error(faults);
        }
    } catch (const std::exception& error) {
        std::cerr << "full-node: " << error.what() << '\n';
        return 1;
    }
}
