// What ucx_perftest cannot measure, through UCP. Prints one "name value" line for each figure.
//   many-peers tags IDLE_PEERS MESSAGES   8-byte tag latency and rate beside idle peers
//   many-peers residency PEERS            resident bytes for each connected peer
//   many-peers cycles CYCLES              growth over register-transfer-free cycles

#include "load.h"
#include "support/observe.h"
#include "support/pattern.h"
#include "support/ucp_session.h"

#include <array>
#include <iostream>

namespace {

using namespace zipc;
using namespace zipc::test;
using bench::pin_to_nth_core;
using Wires = std::vector<Wire>;

template <typename Step>
double per_second(std::size_t count, const Step& step)
{
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t done = 0; done < count; ++done) {
        step();
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return static_cast<double>(count) / elapsed.count();
}

// Messages of every protocol go both ways until all of a connection's memory has been touched.
void use_connection_fully(const UcpSession& session, ucp_ep_h ep, bool sends_first)
{
    constexpr unsigned rounds = 300;
    Blob buffer(64 * KiB);
    for (unsigned round = 0; round < 2 * rounds; ++round) {
        for (const std::size_t size : {std::size_t{8}, 2 * KiB, buffer.size()}) {
            if ((round < rounds) == sends_first) {
                session.send(ep, {buffer.data(), size});
            } else {
                session.receive({buffer.data(), size});
            }
        }
    }
    session.flush(ep);
}

// Connects, talks, and then sleeps until the hub is done.
void be_idle_peer(const Wire& wire)
{
    wire.wait();
    const UcpSession session;
    use_connection_fully(session, session.pair_up(wire), true);
    session.meet(wire);
    wire.wait();
}

void connect_idle_peer(const UcpSession& session, const Wire& wire)
{
    wire.signal();
    use_connection_fully(session, session.pair_up(wire), false);
    session.meet(wire);
}

void dismiss(const Wires& wires)
{
    for (const Wire& wire : wires) {
        wire.signal();
    }
}

// Spins without yielding, as perftest does.
class TagLoop {
public:
    TagLoop(const UcpSession& session, ucp_ep_h ep) : worker_(session.worker), ep_(ep) {}

    void send() { finish(ucp_tag_send_nbx(ep_, &word_, sizeof(word_), 0, &plain_)); }
    void receive() { finish(ucp_tag_recv_nbx(worker_, &word_, sizeof(word_), 0, 0, &plain_)); }

private:
    void finish(ucs_status_ptr_t request) const
    {
        if (!UCS_PTR_IS_PTR(request)) {
            return must(UCS_PTR_STATUS(request));
        }
        while (ucp_request_check_status(request) == UCS_INPROGRESS) {
            ucp_worker_progress(worker_);
        }
        must(ucp_request_check_status(request));
        ucp_request_free(request);
    }

    ucp_worker_h worker_;
    ucp_ep_h ep_;
    std::uint64_t word_ = 0;
    ucp_request_param_t plain_{};
};

// The hub has the idle peers, and is the side that receives the stream.
Job tags(std::size_t idle_peers, std::size_t messages)
{
    Job job;
    job.spokes = idle_peers + 1;
    job.hub = [=](const Wires& wires) {
        const UcpSession session;
        for (std::size_t index = 1; index < wires.size(); ++index) {
            connect_idle_peer(session, wires[index]);
        }
        pin_to_nth_core(0);
        wires[0].signal();
        TagLoop loop(session, session.pair_up(wires[0]));
        const auto round_trip = [&] {
            loop.send();
            loop.receive();
        };
        per_second(messages / 10, round_trip);
        std::cout << "tag_lat " << 2 * per_second(messages, round_trip) << '\n';
        std::cout << "tag_bw " << per_second(4 * messages, [&] { loop.receive(); }) << '\n';
        dismiss(wires);
    };
    job.spoke = [=](const Wire& wire, std::size_t index) {
        if (index != 0) {
            return be_idle_peer(wire);
        }
        wire.wait();
        pin_to_nth_core(1);
        const UcpSession session;
        TagLoop loop(session, session.pair_up(wire));
        per_second(messages / 10 + messages, [&] {
            loop.receive();
            loop.send();
        });
        per_second(4 * messages, [&] { loop.send(); });
        session.wait(wire);
    };
    return job;
}

// The first peer is left out: it also pays for UCP's pools, which all share.
Job residency(std::size_t peers)
{
    Job job;
    job.spokes = peers + 1;
    job.hub = [=](const Wires& wires) {
        const UcpSession session;
        connect_idle_peer(session, wires[0]);
        const std::size_t before = resident_bytes();
        for (std::size_t index = 1; index < wires.size(); ++index) {
            connect_idle_peer(session, wires[index]);
        }
        std::cout << "bytes_per_peer " << (resident_bytes() - before) / peers << '\n';
        dismiss(wires);
    };
    job.spoke = [](const Wire& wire, std::size_t) { be_idle_peer(wire); };
    return job;
}

// Growth after a tenth as many cycles of warm-up.
template <typename Cycle>
void print_growth(const char* name, std::size_t cycles, const Cycle& cycle)
{
    std::size_t number = 0;
    const auto next = [&] { cycle(number++); };
    per_second(cycles / 10, next);
    resident_bytes();  // The first reading itself takes memory.
    const auto before = static_cast<std::int64_t>(resident_bytes());
    per_second(cycles, next);
    const std::int64_t growth = static_cast<std::int64_t>(resident_bytes()) - before;
    std::cout << name << ' ' << growth << std::endl;
}

// Through UCT, for UCP's registration cache would skip most of the work. Every other window is
// allocated, and the rest are registered.
Job cycles(std::size_t count)
{
    constexpr std::size_t size = 4 * KiB;
    Job job;
    job.spokes = 1;
    job.deadline = std::chrono::minutes(10);
    job.hub = [=](const Wires& wires) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wires[0]);
        print_growth("initiator_growth", count, [&](std::size_t number) {
            if (!UctRemote(session, ep, Offer::receive(wires[0])).holds_pattern(size, number)) {
                throw std::runtime_error("wrong bytes");
            }
            wires[0].signal();
        });
        wires[0].meet();
    };
    job.spoke = [=](const Wire& wire, std::size_t) {
        UctSession session;
        session.pair_up(wire);
        print_growth("owner_growth", count, [&](std::size_t number) {
            const UctWindow window(
                session, number % 2 == 0 ? Backing::allocated : Backing::registered, size);
            fill(window.bytes(), number);
            window.offer().send(wire);
            wire.wait();
        });
        wire.meet();
    };
    return job;
}

Job job_for(const std::vector<std::string>& words)
{
    if (words.size() == 4 && words[1] == "tags") {
        return tags(std::stoul(words[2]), std::stoul(words[3]));
    }
    if (words.size() == 3 && words[1] == "residency") {
        return residency(std::stoul(words[2]));
    }
    if (words.size() == 3 && words[1] == "cycles") {
        return cycles(std::stoul(words[2]));
    }
    throw std::runtime_error("usage: many-peers tags IDLE MESSAGES | residency PEERS | cycles N");
}

}  // namespace

int main(int count, char** words)
{
    try {
        const std::string faults = job_for({words, words + count}).run();
        if (!faults.empty()) {
            throw std::runtime_error(faults);
        }
    } catch (const std::exception& error) {
        std::cerr << "many-peers: " << error.what() << '\n';
        return 1;
    }
}
