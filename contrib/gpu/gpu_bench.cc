// Compares zipc_cuda, with each switch on and off, with stock cuda_ipc and a bare cuMemcpyAsync,
// through UCT between two processes. Every run checks its bytes. On the fake driver it runs a
// small version of each, and prints no timing. Usage: gpu-bench [ROUNDS]

#include "support/gpu_transfers.h"
#include "support/observe.h"
#include "support/pattern.h"

#include <array>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <iterator>

namespace {

using namespace zipc;
using namespace zipc::test;
using Clock = std::chrono::steady_clock;

enum class Way { put, get };

struct Workload {
    Way way;
    std::size_t pieces;  // Posted together, then waited for.
    std::size_t piece;
    std::size_t repeats;

    // A multiplier with no factor in common with the count, so that no two pieces are neighbours.
    [[nodiscard]] std::size_t offset_of(std::size_t index) const
    {
        return index * 37 % pieces * piece;
    }
    [[nodiscard]] std::size_t bytes() const { return piece * pieces; }
    [[nodiscard]] std::string title() const
    {
        const std::string size = piece >= MiB   ? std::to_string(piece / MiB) + " MiB"
                                 : piece >= KiB ? std::to_string(piece / KiB) + " KiB"
                                                : std::to_string(piece) + " B";
        return (way == Way::put ? "put " : "get ") + std::to_string(pieces) + " x " + size;
    }
};

// The largest comes first.
std::vector<Workload> workloads()
{
    std::vector<Workload> all{{Way::put, 16384, 32 * KiB, 5}, {Way::get, 16384, 32 * KiB, 5},
                              {Way::put, 1024, 8, 31},        {Way::put, 2, 4 * KiB, 1001},
                              {Way::put, 8, 4 * KiB, 501},    {Way::put, 64, 256 * KiB, 101},
                              {Way::put, 64, MiB, 101},       {Way::put, 1, 8, 3001},
                              {Way::get, 1, 8, 3001},         {Way::put, 1, MiB, 1001},
                              {Way::put, 1, 8 * MiB, 501},    {Way::put, 1, 64 * MiB, 201}};
    if (on_fake_driver()) {
        for (Workload& workload : all) {
            workload.pieces = std::min<std::size_t>(workload.pieces, 512);
            workload.piece = std::min(workload.piece, divide_up(16 * MiB, workload.pieces));
            workload.repeats = 1;
        }
    }
    return all;
}

enum class Carrier { cuda_ipc, bare_copy, zipc_cuda };

struct Contender {
    const char* title;
    Carrier carrier;
    std::vector<std::string> switches;  // The others are off.

    [[nodiscard]] const char* transport() const
    {
        return carrier == Carrier::zipc_cuda ? "zipc_cuda" : "cuda_ipc";
    }
};

const std::vector<Contender> contenders{{"cuda_ipc", Carrier::cuda_ipc, {}},
                                        {"bare copy", Carrier::bare_copy, {}},
                                        {"all off", Carrier::zipc_cuda, {}},
                                        {"BATCH", Carrier::zipc_cuda, {"BATCH"}},
                                        {"BATCH, KERNEL", Carrier::zipc_cuda, {"BATCH", "KERNEL"}},
                                        {"SPLIT", Carrier::zipc_cuda, {"SPLIT"}}};

// Making a pattern as long as the buffer would take longer than the measurements, so one repeats.
// Its length is odd, so that no piece holds the same bytes as another.
constexpr std::size_t tile_size = 4 * MiB + 1;

void fill_source(const GpuBuffer& buffer, const Workload& workload, std::uint64_t seed)
{
    Blob tile = pattern(tile_size, seed);
    for (std::size_t at = 0; at < workload.bytes(); at += tile_size) {
        tile.resize(std::min(tile_size, workload.bytes() - at));
        upload(buffer.slice(at, tile.size()), tile);
    }
}

void check_destination(const GpuBuffer& buffer, const Workload& workload, std::uint64_t seed)
{
    Blob tile = pattern(tile_size, seed);
    for (std::size_t at = 0; at < workload.bytes(); at += tile_size) {
        tile.resize(std::min(tile_size, workload.bytes() - at));
        const Blob arrived = download(buffer.slice(at, tile.size()));
        if (std::memcmp(arrived.data(), tile.data(), tile.size()) != 0) {
            throw std::runtime_error("wrong bytes in " + workload.title());
        }
    }
}

// Both processes go through the workloads in step. This one is the source of those that go one way.
void each_workload(const Wire& wire, const GpuBuffer& buffer, Way as_source,
                   const std::function<void(const Workload&)>& run)
{
    std::uint64_t seed = 0;
    for (const Workload& workload : workloads()) {
        ++seed;
        if (workload.way == as_source) {
            fill_source(buffer, workload, seed);
        }
        wire.meet();
        run(workload);
        wire.meet();
        if (workload.way != as_source) {
            check_destination(buffer, workload, seed);
        }
    }
}

// The owner takes the second GPU if there is one.
void own(const Wire& wire, const Contender& contender)
{
    int devices = 0;
    must(cuInit(0));
    must(cuDeviceGetCount(&devices));
    const Gpu gpu(devices > 1 ? 1 : 0);
    UctSession session(contender.transport());
    session.pair_up(wire);
    const GpuBuffer buffer(workloads().front().bytes());
    const UctWindow window(session, buffer.bytes());
    window.offer().send(wire);
    CUipcMemHandle handle{};
    must(cuIpcGetMemHandle(&handle, on_device(buffer.bytes())));
    wire.send_value(handle);
    each_workload(wire, buffer, Way::get, [](const Workload&) {});
    wire.wait();
}

double median(std::vector<double> values)
{
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

// Writes, for each workload, the microseconds of posting and those in all, for one piece.
template <typename Post, typename Finish>
void measure(const Wire& wire, const GpuBuffer& local, std::ostream& figures, const Post& post,
             const Finish& finish)
{
    each_workload(wire, local, Way::put, [&](const Workload& workload) {
        const auto for_one = [&](std::chrono::duration<double, std::micro> time) {
            return time.count() / static_cast<double>(workload.pieces);
        };
        std::vector<double> posting;
        std::vector<double> in_all;
        for (std::size_t repeat = 0; repeat <= workload.repeats; ++repeat) {
            const auto start = Clock::now();
            for (std::size_t index = 0; index < workload.pieces; ++index) {
                post(workload.way, workload.offset_of(index), workload.piece);
            }
            const auto posted = Clock::now();
            finish();
            if (repeat != 0) {  // The first warms up.
                in_all.push_back(for_one(Clock::now() - start));
                posting.push_back(for_one(posted - start));
            }
        }
        figures << median(posting) << ' ' << median(in_all) << '\n';
    });
}

void initiate(const Wire& wire, const Contender& contender, std::ostream& figures)
{
    const Gpu gpu;
    UctSession session(contender.transport());
    uct_ep_h ep = session.pair_up(wire);
    const Offer offer = Offer::receive(wire);
    const auto handle = wire.receive_value<CUipcMemHandle>();
    const GpuBuffer local(workloads().front().bytes());
    if (contender.carrier != Carrier::bare_copy) {
        const UctRemote remote(session, ep, offer);
        GpuTransfers transfers(session, local.bytes());
        const auto post = [&](Way way, std::size_t at, std::size_t size) {
            way == Way::put ? transfers.put(remote, local.slice(at, size), at)
                            : transfers.get(remote, local.slice(at, size), at);
        };
        measure(wire, local, figures, post, [&] {
            while (!transfers.completions.are_all_in()) {
                uct_worker_progress(session.worker);
            }
            must(transfers.completions.status);
        });
        return;
    }
    CUdeviceptr remote = 0;
    CUstream stream = nullptr;
    must(cuIpcOpenMemHandle(&remote, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    const CUdeviceptr base = on_device(local.bytes());
    const auto post = [&](Way way, std::size_t at, std::size_t size) {
        must(way == Way::put ? cuMemcpyAsync(remote + at, base + at, size, stream)
                             : cuMemcpyAsync(base + at, remote + at, size, stream));
    };
    measure(wire, local, figures, post, [&] { must(cuStreamSynchronize(stream)); });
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
        set_variable("UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on");
        set_variable("UCX_ZIPC_REPORT", scratch.path() / "report");
        for (const std::string name : {"BATCH", "KERNEL", "SPLIT"}) {
            const auto& on = contender.switches;
            set_variable("UCX_ZIPC_CUDA_" + name,
                         std::find(on.begin(), on.end(), name) != on.end() ? "y" : "n");
        }
        std::ofstream figures(scratch.path() / "figures");
        initiate(wires[0], contender, figures);
        wires[0].signal();
    };
    if (const std::string faults = job.run(); !faults.empty()) {
        throw std::runtime_error(faults);
    }
    if (contender.carrier == Carrier::zipc_cuda) {
        std::size_t bytes = 0;
        for (const Workload& workload : workloads()) {
            bytes += (workload.repeats + 1) * workload.bytes();
        }
        const CounterValues counters = read_counters(scratch.path() / "report");
        if (counters.at("cuda_put_bytes") + counters.at("cuda_get_bytes") != bytes) {
            throw std::runtime_error("zipc_cuda did not carry the bytes");
        }
    }
    std::ifstream figures(scratch.path() / "figures");
    return {std::istream_iterator<double>(figures), {}};
}

using Rounds = std::vector<std::vector<double>>;

double median_over(const Rounds& rounds, std::size_t figure)
{
    std::vector<double> values;
    for (const auto& round : rounds) {
        values.push_back(round.at(figure));
    }
    return values.empty() ? NAN : median(values);
}

void print_table(const std::vector<Rounds>& results)
{
    std::printf(
        "\n%s\n%-20s",
        on_fake_driver()
            ? "On the fake driver: the bytes are right, and nothing is timed"
            : "Median microseconds a piece: in all (of that, posting), and speed over cuda_ipc's",
        "");
    for (const Contender& contender : contenders) {
        std::printf("%-21s", contender.title);
    }
    std::size_t figure = 0;
    for (const Workload& workload : workloads()) {
        std::printf("\n%-20s", workload.title().c_str());
        for (const Rounds& rounds : results) {
            std::array<char, 64> cell{"right"};
            if (rounds.empty()) {
                cell = {"failed"};
            } else if (!on_fake_driver()) {
                const double in_all = median_over(rounds, figure + 1);
                std::snprintf(cell.data(), cell.size(), "%.3g (%.3g) %.2fx", in_all,
                              median_over(rounds, figure),
                              median_over(results.front(), figure + 1) / in_all);
            }
            std::printf("%-20s ", cell.data());
        }
        figure += 2;
    }
    std::printf("\n");
}

// A contender that fails is dropped, so that the others' figures are not lost with it.
std::vector<Rounds> run_rounds(std::size_t rounds)
{
    std::vector<Rounds> results(contenders.size());
    for (std::size_t round = 0; round < rounds; ++round) {
        std::printf("round %zu of %zu\n", round + 1, rounds);
        for (std::size_t row = 0; row < contenders.size(); ++row) {
            try {
                if (results[row].size() == round) {
                    results[row].push_back(run_once(contenders[row]));
                }
            } catch (const std::runtime_error& error) {
                std::fprintf(stderr, "gpu-bench: %s: %s\n", contenders[row].title, error.what());
                results[row].clear();
            }
        }
    }
    return results;
}

}  // namespace

int main(int count, char** words)
{
    try {
        const std::size_t rounds = count > 1 ? std::stoul(words[1]) : on_fake_driver() ? 1 : 3;
        const std::vector<Rounds> results = run_rounds(std::max<std::size_t>(rounds, 1));
        print_table(results);
        return std::count(results.begin(), results.end(), Rounds{}) == 0 ? 0 : 1;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "gpu-bench: %s\n", error.what());
        return 1;
    }
}
