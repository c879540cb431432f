// Compares zipc_cuda, with each switch on and off, with stock cuda_ipc and a bare cuMemcpyAsync,
// through UCT between two processes. Every run checks its bytes. On the fake driver it runs a
// small version of each, and prints no timing. Usage: gpu-bench [ROUNDS]

#include "support/gpu.h"
#include "support/observe.h"
#include "support/pattern.h"

#include <array>
#include <cstdio>
#include <fstream>
#include <iterator>

namespace {

using namespace zipc;
using namespace zipc::test;
using Clock = std::chrono::steady_clock;

struct Workload {
    const char* title;
    std::size_t piece;
    std::size_t pieces;  // Posted together, then waited for.
    std::size_t repeats;

    // A multiplier with no factor in common with the count, so that no two pieces are neighbours.
    [[nodiscard]] std::size_t offset_of(std::size_t index) const
    {
        return index * 37 % pieces * piece;
    }
    [[nodiscard]] std::size_t bytes() const { return piece * pieces; }
};

struct Contender {
    const char* title;
    const char* transport;  // Null for the bare copy.
    std::vector<const char*> switches;
};

std::vector<Workload> workloads()
{
    const std::size_t shrink = on_fake_driver() ? 32 : 1;
    return {{"scattered 32 KiB", 32 * KiB, 16384 / shrink, divide_up(5, shrink)},
            {"8 B rate", 8, 1024, 64 / shrink},
            {"8 B latency", 8, 1, 4096 / shrink},
            {"64 MiB", 64 * MiB / shrink, 1, 64 / shrink}};
}

const std::vector<Contender> contenders{{"cuda_ipc", "cuda_ipc", {}},
                                        {"bare cuMemcpyAsync", nullptr, {}},
                                        {"zipc_cuda", "zipc_cuda", {}},
                                        {"  BATCH", "zipc_cuda", {"BATCH"}},
                                        {"  BATCH, KERNEL", "zipc_cuda", {"BATCH", "KERNEL"}},
                                        {"  SPLIT", "zipc_cuda", {"SPLIT"}}};

// The owner takes the second GPU if there is one.
void own(const Wire& wire, const Contender& contender)
{
    int devices = 0;
    must(cuInit(0));
    must(cuDeviceGetCount(&devices));
    const Gpu gpu(devices > 1 ? 1 : 0);
    UctSession session(contender.transport != nullptr ? contender.transport : "cuda_ipc");
    session.pair_up(wire);
    const GpuBuffer buffer(workloads().front().bytes());
    const UctWindow window(session, buffer.bytes());
    window.offer().send(wire);
    CUipcMemHandle handle{};
    must(cuIpcGetMemHandle(&handle, on_device(buffer.bytes())));
    wire.send_value(handle);
    for (const Workload& workload : workloads()) {
        wire.wait();
        if (!gpu_holds(buffer.slice(0, workload.bytes()), workload.bytes())) {
            throw std::runtime_error(std::string("wrong bytes in ") + workload.title);
        }
        wire.signal();
    }
    wire.wait();
}

// Writes, for each workload, the seconds of posting and the seconds in all, for one piece.
template <typename Put, typename Finish>
void measure(const Wire& wire, const GpuBuffer& local, std::ostream& figures, const Put& put,
             const Finish& finish)
{
    for (const Workload& workload : workloads()) {
        gpu_fill(local.slice(0, workload.bytes()), workload.bytes());
        std::chrono::duration<double> posting{};
        std::chrono::duration<double> in_all{};
        for (std::size_t repeat = 0; repeat <= workload.repeats; ++repeat) {
            const auto start = Clock::now();
            for (std::size_t index = 0; index < workload.pieces; ++index) {
                put(workload.offset_of(index), workload.piece);
            }
            const auto posted = Clock::now();
            finish();
            if (repeat != 0) {  // The first warms up.
                in_all += Clock::now() - start;
                posting += posted - start;
            }
        }
        const auto count = static_cast<double>(workload.repeats * workload.pieces);
        figures << posting.count() / count << ' ' << in_all.count() / count << '\n';
        wire.meet();
    }
}

void initiate(const Wire& wire, const Contender& contender, std::ostream& figures)
{
    const Gpu gpu;
    UctSession session(contender.transport != nullptr ? contender.transport : "cuda_ipc");
    uct_ep_h ep = session.pair_up(wire);
    const Offer offer = Offer::receive(wire);
    const auto handle = wire.receive_value<CUipcMemHandle>();
    const GpuBuffer local(workloads().front().bytes());
    if (contender.transport != nullptr) {
        const UctRemote remote(session, ep, offer);
        GpuTransfers transfers(session, local.bytes());
        const auto finish = [&] {
            while (!transfers.completions.are_all_in()) {
                uct_worker_progress(session.worker);
            }
            must(transfers.completions.status);
        };
        measure(
            wire, local, figures,
            [&](std::size_t at, std::size_t size) {
                transfers.put(remote, local.slice(at, size), at);
            },
            finish);
        return;
    }
    CUdeviceptr remote = 0;
    CUstream stream = nullptr;
    must(cuIpcOpenMemHandle(&remote, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    measure(
        wire, local, figures,
        [&](std::size_t at, std::size_t size) {
            must(cuMemcpyAsync(remote + at, on_device(local.bytes()) + at, size, stream));
        },
        [&] { must(cuStreamSynchronize(stream)); });
    must(cuStreamDestroy(stream));
    must(cuIpcCloseMemHandle(remote));
}

// Two figures for each workload.
std::vector<double> run_once(const Contender& contender)
{
    const ScratchDirectory scratch;
    Job job;
    job.spokes = 1;
    job.spoke = [&](const Wire& wire, std::size_t) { own(wire, contender); };
    job.hub = [&](const std::vector<Wire>& wires) {
        set_variable("UCX_ZIPC_REPORT", scratch.path() / "report");
        for (const char* name : contender.switches) {
            set_variable(std::string("UCX_ZIPC_CUDA_") + name, "y");
        }
        std::ofstream figures(scratch.path() / "figures");
        initiate(wires[0], contender, figures);
        wires[0].signal();
    };
    if (const std::string faults = job.run(); !faults.empty()) {
        throw std::runtime_error(contender.title + (": " + faults));
    }
    std::size_t bytes = 0;
    for (const Workload& workload : workloads()) {
        bytes += (workload.repeats + 1) * workload.bytes();
    }
    const bool is_ours =
        contender.transport != nullptr && contender.transport == std::string("zipc_cuda");
    if (is_ours && read_counters(scratch.path() / "report").at("cuda_put_bytes") != bytes) {
        throw std::runtime_error("zipc_cuda did not carry the bytes");
    }
    std::ifstream figures(scratch.path() / "figures");
    return {std::istream_iterator<double>(figures), {}};
}

using Rounds = std::vector<std::vector<double>>;

double median(const Rounds& rounds, std::size_t figure)
{
    std::vector<double> values;
    for (const auto& round : rounds) {
        values.push_back(round.at(figure));
    }
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

void print_table(const std::vector<Rounds>& results)
{
    std::printf(
        "\n%s\n%-20s",
        on_fake_driver()
            ? "On the fake driver"
            : "Median microseconds a piece: in all (of that, posting), and speed over cuda_ipc's",
        "");
    for (const Workload& workload : workloads()) {
        std::printf("%-28s", workload.title);
    }
    for (std::size_t row = 0; row < contenders.size(); ++row) {
        std::printf("\n%-20s", contenders[row].title);
        for (std::size_t figure = 0; figure < 2 * workloads().size(); figure += 2) {
            std::array<char, 64> cell{"bytes right; not timed"};
            if (!on_fake_driver()) {
                const double in_all = median(results[row], figure + 1);
                std::snprintf(cell.data(), cell.size(), "%.3f (%.3f) %.2fx", in_all * 1e6,
                              median(results[row], figure) * 1e6,
                              median(results[0], figure + 1) / in_all);
            }
            std::printf("%-28s", cell.data());
        }
    }
    std::printf("\n");
}

}  // namespace

int main(int count, char** words)
{
    try {
        const std::size_t rounds = count > 1 ? std::stoul(words[1]) : on_fake_driver() ? 1 : 3;
        std::vector<Rounds> results(contenders.size());
        for (std::size_t round = 1; round <= std::max<std::size_t>(rounds, 1); ++round) {
            std::printf("round %zu of %zu\n", round, rounds);
            for (std::size_t row = 0; row < contenders.size(); ++row) {
                results[row].push_back(run_once(contenders[row]));
            }
        }
        print_table(results);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "gpu-bench: %s\n", error.what());
        return 1;
    }
}
